/*
 * The driver's request handling. It is freestanding, has no heap, and also builds on the host for
 * tests. One caller at a time, as in SMM.
 */
#ifndef KW_SMM_HANDLER_H
#define KW_SMM_HANDLER_H

#include "backends/smm/mailslot.h"

#include <stdbool.h>

#define KW_SMM_ROOT_SIZE 32

/* Forgets everything and takes a root. With NULL it makes one that lasts until the next start. */
bool kw_smm_start(const uint8_t *root);

/* Answers the requests in the mailslot, whose contents may be anything and may change meanwhile. */
void kw_smm_serve(volatile kw_smm_mailslot *mailslot);

/* Supplied by whatever this is linked into: RDRAND in the firmware. */
bool kw_smm_entropy(uint8_t *bytes, size_t size);

#endif
