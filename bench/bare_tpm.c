/* Usage: bare_tpm SECONDS TCTI empty|p256|rsa2048. Uses a TPM with tpm2-tss alone. */
#include "measure.h"

#include <string.h>
#include <tss2/tss2_esys.h>
#include <tss2/tss2_tctildr.h>

#define NO_SESSIONS ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE
#define EMPTY_PASSWORD ESYS_TR_PASSWORD, ESYS_TR_NONE, ESYS_TR_NONE

static ESYS_CONTEXT *tpm;
static ESYS_TR key;
static TPMT_SIG_SCHEME scheme = {.details.any.hashAlg = TPM2_ALG_SHA256};

static void do_nothing(void)
{
    TPM2B_MAX_BUFFER *data = NULL;
    TPM2_RC result = 0;

    kw_expect(Esys_GetTestResult(tpm, NO_SESSIONS, &data, &result) == 0, "an answer from the TPM");
    Esys_Free(data);
}

static void sign(void)
{
    static const TPM2B_DIGEST digest = {.size = 32, .buffer = {1}};
    static const TPMT_TK_HASHCHECK ticket = {.tag = TPM2_ST_HASHCHECK, .hierarchy = TPM2_RH_NULL};
    TPMT_SIGNATURE *signature = NULL;

    kw_expect(Esys_Sign(tpm, key, EMPTY_PASSWORD, &digest, &scheme, &ticket, &signature) == 0,
              "a signature");
    Esys_Free(signature);
}

/* In the null hierarchy, which needs no password and keeps nothing. */
static void create_key(bool rsa)
{
    static const TPM2B_SENSITIVE_CREATE sensitive;
    static const TPML_PCR_SELECTION pcrs;
    TPM2B_PUBLIC template = {0};
    TPMT_PUBLIC *area = &template.publicArea;

    area->type = rsa ? TPM2_ALG_RSA : TPM2_ALG_ECC;
    area->nameAlg = TPM2_ALG_SHA256;
    area->objectAttributes = TPMA_OBJECT_SIGN_ENCRYPT | TPMA_OBJECT_USERWITHAUTH |
                             TPMA_OBJECT_SENSITIVEDATAORIGIN | TPMA_OBJECT_NODA;
    area->parameters.asymDetail.symmetric.algorithm = TPM2_ALG_NULL;
    area->parameters.asymDetail.scheme.scheme = TPM2_ALG_NULL;
    if (rsa) {
        area->parameters.rsaDetail.keyBits = 2048;
    } else {
        area->parameters.eccDetail.curveID = TPM2_ECC_NIST_P256;
        area->parameters.eccDetail.kdf.scheme = TPM2_ALG_NULL;
    }
    scheme.scheme = rsa ? TPM2_ALG_RSASSA : TPM2_ALG_ECDSA;
    kw_expect(Esys_CreatePrimary(tpm, ESYS_TR_RH_NULL, EMPTY_PASSWORD, &sensitive, &template, NULL,
                                 &pcrs, &key, NULL, NULL, NULL, NULL) == 0,
              "a new key");
}

int main(int argc, char **argv)
{
    TSS2_TCTI_CONTEXT *tcti = NULL;

    kw_expect(argc == 4 && argv[2][0] != '\0', "SECONDS TCTI empty|p256|rsa2048");
    kw_expect(Tss2_TctiLdr_Initialize(argv[2], &tcti) == 0 &&
                  Esys_Initialize(&tpm, tcti, NULL) == 0,
              "a TPM");
    if (strcmp(argv[3], "empty") == 0) {
        kw_measure(do_nothing, argv[1]);
    } else {
        create_key(strcmp(argv[3], "rsa2048") == 0);
        kw_measure(sign, argv[1]);
        Esys_FlushContext(tpm, key);
    }
    Esys_Finalize(&tpm);
    Tss2_TctiLdr_Finalize(&tcti);
    return 0;
}
