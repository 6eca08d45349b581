/* The connection to one TPM, and what we have loaded into it. Only for use in a task (run.h). */
#pragma once

#include "core/keyfile/holder.h"

#include <tss2/tss2_esys.h>

/* Every TPM has room for this many objects, and Linux's resource manager allows a client no more.
 */
#define KW_TPM_ROOM 3

/* An object that can be in the TPM, saved outside it, or both. Starts as KW_TPM_NO_OBJECT. */
typedef struct kw_tpm_object {
    ESYS_TR handle;
    TPM2B_NAME name;
    TPMS_CONTEXT *saved; /* loads much faster than the key file, until the TPM restarts */
    uint64_t loaded_in;  /* numbers of attempts */
    uint64_t used_in;
} kw_tpm_object;

#define KW_TPM_NO_OBJECT ((kw_tpm_object){.handle = ESYS_TR_NONE})

/* What the failure of an attempt says about the next one. */
typedef enum kw_tpm_outlook {
    KW_TPM_FINAL,   /* it would fail again */
    KW_TPM_SUSPECT, /* our handles may be stale: the TPM may have restarted */
    KW_TPM_BROKEN,  /* the connection is of no further use */
    KW_TPM_BUSY,
    KW_TPM_NO_ROOM_FOR_OBJECT,
    KW_TPM_NO_ROOM_FOR_SESSION,
} kw_tpm_outlook;

typedef struct kw_tpm_link {
    char *tcti_name;
    TSS2_TCTI_CONTEXT *tcti;
    ESYS_CONTEXT *esys; /* NULL while closed */
    uint64_t attempt;
    kw_tpm_outlook outlook;
    kw_tpm_object *loaded[KW_TPM_ROOM];
    kw_tpm_object primary;
    /* These three are ESYS_TR_NONE when absent. */
    ESYS_TR persistent_parent;
    ESYS_TR secure_session;
    ESYS_TR brief_session;
    /* When the secure session began: our attempt, and the TPM's count of its restarts. */
    uint64_t secured_in;
    uint64_t secured_at_boot;
    bool has_sent_wrong_password;
} kw_tpm_link;

/* Copies the name, and opens nothing. */
kw_status kw_tpm_link_init(kw_tpm_link *link, const char *tcti_name);
void kw_tpm_link_free(kw_tpm_link *link);

/* Does nothing if it is open. */
kw_status kw_tpm_link_open(kw_tpm_link *link);

/* Forgets whatever is loaded, without telling the TPM. */
void kw_tpm_link_close(kw_tpm_link *link);

/* A resource manager gives each client a TPM of its own, as far as room goes. */
bool kw_tpm_link_is_managed(const kw_tpm_link *link);

/* Turns the result of a command into a status, and sets the outlook. `what` follows "cannot". */
kw_status kw_tpm_check(kw_tpm_link *link, TSS2_RC result, const char *what);

/* The TPM's own code in a result, without the number of the handle or parameter at fault. */
TPM2_RC kw_tpm_code(TSS2_RC result);

/* Whether a password was wrong. If the TPM counts that towards lockout, the link remembers it. */
bool kw_tpm_is_wrong_password(kw_tpm_link *link, TSS2_RC result);

/* Call before trying a password for an object without noDA. It refuses to spend the last try. */
kw_status kw_tpm_check_tries_left(kw_tpm_link *link);

/* Wipes the latest reply, which tpm2-tss has decrypted in its own buffer. */
void kw_tpm_link_wipe_reply(kw_tpm_link *link);
