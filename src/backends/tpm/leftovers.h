/*
 * What killed Keyward processes leave in a bare TPM. A busy TPM can also refuse one waiter for
 * seconds, so the sign of a leftover is that its handle is never seen free. A mistake spreads: the
 * victim starts afresh, but first may flush whatever has taken its handles since.
 */
#pragma once

#include "backends/tpm/link.h"

/* The handles of one kind that were taken at every look. Starts with `kind` alone. */
typedef struct kw_tpm_watch {
    TPM2_HT kind; /* TPM2_HT_TRANSIENT or TPM2_HT_LOADED_SESSION */
    TPML_HANDLE taken;
    int64_t looked_at;
    int64_t watched_ms;
} kw_tpm_watch;

/*
 * Takes one more look, while we have nothing loaded. Of what has stayed for `patience_ms`, it
 * flushes keys like ours or, failing those, one parent like ours; or one session, which has no
 * marks.
 */
void kw_tpm_reclaim(kw_tpm_link *link, kw_tpm_watch *watch, int patience_ms);
