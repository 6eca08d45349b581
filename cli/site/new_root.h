/* Making a root file. Only init and genroot do. */
#pragma once

#include "core/keyfile/holder.h"
#include "files/output.h"

/* `role` is one of KW_ROLE_*. Sets `holder` to the new root's name. */
kw_status kw_new_root_write(const char *role, const kw_output *output, kw_holder *holder);
