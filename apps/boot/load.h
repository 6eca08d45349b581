/*
 * Loading one bundle. Each byte is read once, put where it will run, and hashed there. Whatever is
 * wrong ends in a refusal, so these functions return only on success.
 */
#pragma once

#include "layout.h"

/* The manifest is valid and fits the machine, but is not yet known to be genuine. */
const kw_bundle *kw_load_begin(const kw_layout *layout);

void kw_load_check_place(const kw_layout *layout, const char *what, kw_range range);

/* For other harts, at any time after kw_load_begin. Returns when no block is left to take. */
void kw_load_help(size_t seat);

/* Hashes along with them, and then checks the signature and the version. */
void kw_load_finish(void);

uint64_t kw_load_blocks_hashed(size_t seat);
