/* What all of keyd's sessions share. */
#ifndef KW_KEYD_SERVICE_H
#define KW_KEYD_SERVICE_H

#include "access.h"

#include "backends/backend.h"
#include "core/log.h"

/* Starts as {0}. */
typedef struct kw_service {
    kw_backend *backend;
    kw_access access;
    kw_log log;
} kw_service;

/* Borrows the settings. Close the service also after a failure. */
kw_status kw_service_open(const kw_settings *settings, kw_service *service);
void kw_service_close(kw_service *service);

#endif
