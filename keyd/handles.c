#include "handles.h"

#include "stats.h"

#include <search.h>
#include <stdlib.h>

typedef struct held_key {
    uint64_t handle;
    kw_key *key;
} held_key;

static int compare(const void *a, const void *b)
{
    uint64_t left = ((const held_key *)a)->handle;
    uint64_t right = ((const held_key *)b)->handle;

    return (left > right) - (left < right);
}

static held_key *find(const kw_handles *handles, uint64_t handle)
{
    held_key wanted = {.handle = handle};
    held_key **node = tfind(&wanted, &handles->tree, compare);

    return node != NULL ? *node : NULL;
}

static void free_entry(void *item)
{
    kw_key_unload(((held_key *)item)->key);
    kw_stats_add(KW_STAT_KEYS_HELD, -1);
    free(item);
}

kw_status kw_handles_put(kw_handles *handles, uint64_t handle, kw_key *key)
{
    kw_handles_remove(handles, handle);
    if (handles->count >= KW_HANDLE_LIMIT) {
        kw_key_unload(key);
        return kw_fail(KW_ERROR_LIMIT, "a connection can hold at most %d keys", KW_HANDLE_LIMIT);
    }

    held_key *item = malloc(sizeof(*item));
    if (item != NULL)
        *item = (held_key){handle, key};
    if (item == NULL || tsearch(item, &handles->tree, compare) == NULL) {
        kw_key_unload(key);
        free(item);
        return kw_fail_memory();
    }
    handles->count++;
    kw_stats_add(KW_STAT_KEYS_HELD, 1);
    return KW_OK;
}

kw_status kw_handles_get(const kw_handles *handles, uint64_t handle, kw_key **key)
{
    const held_key *item = find(handles, handle);

    if (item == NULL)
        return kw_fail(KW_ERROR_STALE, "this connection has no key with that handle");
    *key = item->key;
    return KW_OK;
}

void kw_handles_remove(kw_handles *handles, uint64_t handle)
{
    held_key *item = find(handles, handle);

    if (item == NULL)
        return;
    tdelete(item, &handles->tree, compare);
    handles->count--;
    free_entry(item);
}

void kw_handles_free(kw_handles *handles)
{
    tdestroy(handles->tree, free_entry);
    *handles = (kw_handles){0};
}
