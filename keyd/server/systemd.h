/* systemd's two conventions for daemons: sd_listen_fds(3) and sd_notify(3). */
#pragma once

#include "core/base/status.h"

/* Sets `*socket` to the listening socket that we were started with, or to -1 if there is none. */
kw_status kw_systemd_take_socket(int *socket);

/* Sends a state such as "READY=1", if anyone has asked for it. */
void kw_systemd_notify(const char *state);
