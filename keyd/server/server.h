/*
 * Accepts clients and gives each a thread. A request then passes no queue on its way to the key,
 * and the kernel shares the cores among clients, so a slow request holds up only its own.
 */
#pragma once

#include "server/listener.h"
#include "server/session.h"

/* Accepts on `listener` until `signals` is readable. */
void kw_server_run(kw_service *service, const kw_listener *listener, int signals);

/* Lets requests in progress finish. False if some still run after a few seconds. */
bool kw_server_drain(void);
