/* The device tree that the kernel gets. */
#pragma once

#include "machine.h"

#define KW_HANDOVER_SIZE (2 * KW_MACHINE_LARGEST_TREE)

/* Writes it at `place`, from a verified bundle's tree or else the machine's. It may refuse. */
void kw_handover_write(const kw_machine *machine, const kw_bundle *bundle, kw_range place);
