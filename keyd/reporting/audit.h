/* The audit log: one line of JSON for each use of a key, and for each refusal. Thread-safe. */
#pragma once

#include "access/rules.h"
#include "reporting/audit_file.h"

/* `key` may be NULL. A failure's reason is this thread's message. False if the line was lost. */
bool kw_audit_write(const kw_peer *peer, kw_span operation, const kw_fingerprint *key,
                    kw_status status);
