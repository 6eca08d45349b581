/* From the names in --for and --add to open backends, and the holders behind them. */
#pragma once

#include "arguments.h"
#include "backends/backend.h"
#include "invocation.h"

#define KW_ROOT_PREFIX "root:"

/* A holder, and the backend through which we reach it. Starts as {0}. */
typedef struct kw_open_holder {
    kw_backend *backend;
    kw_holder holder;
    kw_key_terms terms; /* for keys that it seals */
} kw_open_holder;

/* `name` is a backend or root:FILE. Contacts the holder. Only a backend needs the settings. */
kw_status kw_holder_open(kw_invocation *invocation, const char *name, kw_open_holder *opened);
kw_status kw_holder_open_backend(const char *name, const kw_settings *settings,
                                 kw_open_holder *opened);
kw_status kw_holder_open_root(const char *path, kw_open_holder *opened);
void kw_holder_close(kw_open_holder *opened);

/* Open holders that all differ. Starts as {0}. */
typedef struct kw_holders {
    kw_open_holder items[KW_LIST_LIMIT];
    size_t count;
    kw_buffer policy; /* which their terms borrow */
} kw_holders;

/*
 * Opens the holders in the option `list`, or else the configured backend, on the terms that other
 * options set. Call kw_holders_close, also after a failure.
 */
kw_status kw_holders_open(kw_invocation *invocation, const kw_arguments *arguments, kw_option list,
                          kw_holders *holders);
bool kw_holders_include(const kw_holders *holders, const kw_holder *holder);
void kw_holders_close(kw_holders *holders);
