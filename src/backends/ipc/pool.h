/*
 * Connections to one keyd, each leased to one operation at a time. Thread-safe. A forked child
 * starts with none, so it cannot act under its parent's credentials or use its parent's handles.
 */
#pragma once

#include "backends/ipc/connection.h"

/* A set of connections is a uint64_t with a bit for each. */
#define KW_POOL_SIZE 64

typedef struct kw_pool kw_pool;

typedef struct kw_lease {
    kw_connection *connection;
    uint64_t bit;
} kw_lease;

kw_status kw_pool_new(kw_pool **pool);
void kw_pool_free(kw_pool *pool);

/*
 * Leases a connection in `candidates`, or gives KW_ERROR_TIMEOUT, with no message, if none is idle
 * by the deadline. With a deadline of 0 it does not wait.
 */
kw_status kw_pool_take(kw_pool *pool, uint64_t candidates, int64_t deadline, kw_lease *lease);

/* Also wipes the last reply, and frees a connection that was leased before a fork. */
void kw_pool_return(kw_pool *pool, kw_lease lease);

/* Drops a handle on each of these connections: now if it is idle, or else when it is returned. */
void kw_pool_unload(kw_pool *pool, uint64_t connections, uint64_t handle);
