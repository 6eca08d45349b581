/*
 * The driver's request handling. It is freestanding, has no heap, and also builds on the host for
 * tests. One caller at a time, as in SMM.
 */
#pragma once

#include "vault.h"

/* Answers the requests in the mailslot, whose contents may be anything and may change meanwhile. */
void kw_smm_serve(volatile kw_smm_mailslot *mailslot);
