#include "client/client.h"

#include "core/base/user.h"

#include <stdio.h>
#include <string.h>

/*
 * Dovecot loads its first key inside a chroot, where no user has a name. We run while OpenSSL loads
 * its config, so we ask no name service: one that uses OpenSSL would wait for us.
 */
static void number_keyds_user(kw_settings *settings)
{
    const char *name = kw_settings_get(settings, KW_SETTING_KEYD_USER);
    char number[KW_USER_TEXT_SIZE];
    uid_t user;

    if (name == NULL || strcmp(kw_settings_get(settings, KW_SETTING_ABSTRACT_SOCKET), "on") != 0 ||
        !kw_user_find_locally(name, &user))
        return;
    snprintf(number, sizeof(number), "%u", user);
    /* Without memory the name stays, and is looked up later. */
    (void)kw_settings_set(settings, KW_SETTING_KEYD_USER, number);
}

void kw_client_init(kw_client *client, kw_settings settings)
{
    number_keyds_user(&settings);
    *client = (kw_client){
        .settings = settings,
        .log = {.program = "keyward", .target = kw_settings_get(&settings, KW_SETTING_LOG)},
    };
}

void kw_client_free(kw_client *client)
{
    kw_backend_close(client->backend);
    kw_settings_free(&client->settings);
}

kw_status kw_client_open(kw_client *client)
{
    const kw_settings *settings = &client->settings;
    kw_backend *opened = NULL;
    kw_backend *none = NULL;

    if (client->backend != NULL)
        return KW_OK;
    kw_status status =
        kw_backend_open(kw_settings_get(settings, KW_SETTING_BACKEND), settings, &opened);
    if (status != KW_OK)
        return kw_fail_within(status, "in Keyward's section of the OpenSSL config");
    /* Threads may race to here. There is no lock for a fork to inherit: a loser closes its own. */
    if (!atomic_compare_exchange_strong(&client->backend, &none, opened))
        kw_backend_close(opened);
    return KW_OK;
}

void kw_client_log(kw_client *client, kw_status status)
{
    if (status != KW_OK && status != KW_ERROR_DECRYPT)
        kw_log_write(&client->log, kw_error_message());
}
