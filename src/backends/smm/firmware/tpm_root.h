#pragma once

#include "interfaces.h"
#include "platform.h"

/*
 * Derives the root from the seed of the TPM's platform hierarchy, which survives reboots and
 * TPM2_Clear. The firmware must lock that hierarchy afterwards, before it runs any outside code.
 */
bool kw_tpm_root_derive(tcg2_protocol *tpm, uint8_t root[KW_SMM_ROOT_SIZE]);
