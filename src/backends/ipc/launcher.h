/*
 * Starts a private keyd, which serves one socket and ends with it. That is how an application
 * reaches a TPM: tpm2-tss blocks without a time limit, raises SIGPIPE, and under tpm2-abrmd starts
 * threads that no forked child gets back, and we may do none of that in someone else's process.
 */
#pragma once

#include "core/config/settings.h"

/* Threads may share one. */
typedef struct kw_launcher kw_launcher;

/* Notes the settings and the environment now: nginx's workers, for one, clear their environment. */
kw_status kw_launcher_new(const kw_settings *settings, kw_launcher **launcher);
void kw_launcher_free(kw_launcher *launcher);

/* Gives the new keyd a copy of `socket`. It is not our child, so the application never waits for
 * it. */
kw_status kw_launcher_start(const kw_launcher *launcher, int socket);
