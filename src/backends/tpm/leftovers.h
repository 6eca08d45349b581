/*
 * What killed Keyward processes leave in a bare TPM. A TPM that is only busy can seem full for as
 * long, and flushing what the living use sets them to flush each other's handles in turn. The sign
 * of a leftover is that its handle is never free.
 */
#ifndef KW_BACKENDS_TPM_LEFTOVERS_H
#define KW_BACKENDS_TPM_LEFTOVERS_H

#include "backends/tpm/link.h"

/* The handles of one kind that were taken at every look since a time. Starts with `kind` alone. */
typedef struct kw_tpm_watch {
    TPM2_HT kind; /* TPM2_HT_TRANSIENT or TPM2_HT_LOADED_SESSION */
    TPML_HANDLE taken;
    int64_t since;
} kw_tpm_watch;

/*
 * Takes one more look, while we have nothing loaded. Of what has stayed for `patience_ms`, it
 * flushes keys like ours or, failing those, one parent like ours; or one session, which has no
 * marks. A process that was only stopped gets over the loss.
 */
void kw_tpm_reclaim(kw_tpm_link *link, kw_tpm_watch *watch, int patience_ms);

#endif
