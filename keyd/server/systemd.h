/* systemd's two conventions for daemons: sd_listen_fds(3) and sd_notify(3). */
#pragma once

#include "core/base/status.h"

/* Gives the listening sockets that we were started with, and -1 for each that is missing. */
kw_status kw_systemd_take_sockets(int *first, int *second);

/* Sends a state such as "READY=1", if anyone has asked for it. */
void kw_systemd_notify(const char *state);
