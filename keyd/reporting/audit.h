/* The audit log: one line of JSON for each use of a key, and for each refusal. Thread-safe. */
#pragma once

#include "access/rules.h"

/* Whether the file could be opened, without creating it. Accepts NULL. */
kw_status kw_audit_check(const char *path);

/* NULL turns it off. Opening again is how the file is rotated. A failure keeps the old one. */
kw_status kw_audit_open(const char *path);

/* `key` may be NULL. A failure's reason is this thread's message. False if the line was lost. */
bool kw_audit_write(const kw_peer *peer, kw_span operation, const kw_fingerprint *key,
                    kw_status status);
