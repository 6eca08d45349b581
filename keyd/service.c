#include "service.h"

#include <string.h>

kw_status kw_service_open(const kw_settings *settings, kw_service *service)
{
    const char *backend = kw_settings_get(settings, KW_SETTING_BACKEND);

    service->log.program = "keyd";
    service->log.target = kw_settings_get(settings, KW_SETTING_LOG);
    if (backend == NULL)
        backend = "inproc";
    if (strcmp(backend, "ipc") == 0)
        return kw_fail(KW_ERROR_CONFIG, "`backend = ipc` is for keyd's clients; to keep the keys "
                                        "inside keyd, set `backend = inproc` in its own config");

    kw_status status =
        kw_access_parse(kw_settings_get(settings, KW_SETTING_ALLOW), &service->access);
    return status == KW_OK ? kw_backend_open(backend, settings, &service->backend) : status;
}

void kw_service_close(kw_service *service)
{
    kw_backend_close(service->backend);
    kw_access_free(&service->access);
}
