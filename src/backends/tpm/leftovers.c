#include "backends/tpm/leftovers.h"

#include "backends/tpm/area.h"
#include "core/base/clock.h"

/* The most that one look vouches for: a handle may have been free while we were not looking. */
#define LONGEST_GAP_MS 200

/* With no `test`, it is a session. */
static bool flush_if(kw_tpm_link *link, TPM2_HANDLE number, bool (*test)(const TPMT_PUBLIC *))
{
    ESYS_TR handle = ESYS_TR_NONE;
    TPM2B_PUBLIC *area = NULL;

    if (Esys_TR_FromTPMPublic(link->esys, number, ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE,
                              &handle) != TSS2_RC_SUCCESS)
        return false;
    bool chosen =
        test == NULL || (Esys_ReadPublic(link->esys, handle, ESYS_TR_NONE, ESYS_TR_NONE,
                                         ESYS_TR_NONE, &area, NULL, NULL) == TSS2_RC_SUCCESS &&
                         test(&area->publicArea));
    if (!chosen || Esys_FlushContext(link->esys, handle) != TSS2_RC_SUCCESS)
        Esys_TR_Close(link->esys, &handle);
    Esys_Free(area);
    return chosen;
}

static void flush_leftovers(kw_tpm_link *link, kw_tpm_watch *watch)
{
    TPML_HANDLE *list = &watch->taken;
    bool sessions = watch->kind == TPM2_HT_LOADED_SESSION;
    bool freed = false;

    for (uint32_t i = 0; !sessions && i < list->count; i++)
        freed |= flush_if(link, list->handle[i], kw_tpm_area_is_like_our_key);
    for (uint32_t i = 0; !freed && i < list->count; i++)
        freed = flush_if(link, list->handle[i], sessions ? NULL : kw_tpm_area_is_like_our_parent);
    list->count = 0;
}

static void keep_common(TPML_HANDLE *list, const TPML_HANDLE *other)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < list->count; i++) {
        bool common = false;

        for (uint32_t j = 0; j < other->count; j++)
            common |= list->handle[i] == other->handle[j];
        if (common)
            list->handle[kept++] = list->handle[i];
    }
    list->count = kept;
}

void kw_tpm_reclaim(kw_tpm_link *link, kw_tpm_watch *watch, int patience_ms)
{
    TPMS_CAPABILITY_DATA *answer = NULL;

    if (Esys_GetCapability(link->esys, ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE, TPM2_CAP_HANDLES,
                           (TPM2_HANDLE)watch->kind << TPM2_HR_SHIFT, TPM2_MAX_CAP_HANDLES, NULL,
                           &answer) != TSS2_RC_SUCCESS)
        return;
    int64_t gap = kw_clock_now() - watch->looked_at;
    uint32_t before = watch->taken.count;

    watch->looked_at += gap;
    watch->watched_ms += gap < LONGEST_GAP_MS ? gap : LONGEST_GAP_MS;
    keep_common(&watch->taken, &answer->data.handles);
    /* If some have gone, another waiter may have flushed them all, and be using the rest. */
    if (watch->taken.count < before || before == 0)
        watch->watched_ms = 0;
    if (watch->taken.count == 0)
        watch->taken = answer->data.handles;
    else if (watch->watched_ms >= patience_ms)
        flush_leftovers(link, watch);
    Esys_Free(answer);
}
