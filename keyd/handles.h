/* The keys of one connection, under the numbers that its client chose. One thread at a time. */
#ifndef KW_KEYD_HANDLES_H
#define KW_KEYD_HANDLES_H

#include "backends/backend.h"

#define KW_HANDLE_LIMIT 65536

/* Starts as {0}. */
typedef struct kw_handles {
    void *tree;
    size_t count;
} kw_handles;

/* Takes the key, also when it fails. A key that had this handle is unloaded. */
kw_status kw_handles_put(kw_handles *handles, uint64_t handle, kw_key *key);

/* KW_ERROR_STALE if there is none. */
kw_status kw_handles_get(const kw_handles *handles, uint64_t handle, kw_key **key);

void kw_handles_remove(kw_handles *handles, uint64_t handle);
void kw_handles_free(kw_handles *handles);

#endif
