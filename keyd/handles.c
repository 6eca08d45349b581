#include "handles.h"

#include "stats.h"

#include <search.h>
#include <stdlib.h>

typedef struct entry {
    uint64_t handle;
    kw_key *key;
} entry;

static int compare(const void *a, const void *b)
{
    uint64_t left = ((const entry *)a)->handle;
    uint64_t right = ((const entry *)b)->handle;

    return (left > right) - (left < right);
}

static entry *find(const kw_handles *handles, uint64_t handle)
{
    entry wanted = {.handle = handle};
    entry **node = tfind(&wanted, &handles->tree, compare);

    return node != NULL ? *node : NULL;
}

static void free_entry(void *item)
{
    kw_key_unload(((entry *)item)->key);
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

    entry *item = malloc(sizeof(*item));
    if (item != NULL)
        *item = (entry){handle, key};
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
    const entry *item = find(handles, handle);

    if (item == NULL)
        return kw_fail(KW_ERROR_STALE, "this connection has no key with that handle");
    *key = item->key;
    return KW_OK;
}

void kw_handles_remove(kw_handles *handles, uint64_t handle)
{
    entry *item = find(handles, handle);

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
