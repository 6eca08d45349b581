/* Puts the requests of keyd's threads into one SMI. Not for a process that forks. */
#pragma once

#include "backends/smm/mailslot.h"
#include "core/base/status.h"

/* Replaces the request with its reply. */
kw_status kw_smm_queue_submit(kw_smm_message *message, int timeout_ms);
