/* keyd's root as an encrypted credential, which systemd decrypts for the packaged unit alone. */
#pragma once

#include "files/output.h"
#include "site/site.h"

#define KW_CREDENTIAL_NAME "keyd.root"
#define KW_CREDENTIAL_FILE KW_HOST_ROOTS "/keyd.root.cred"
/* Where the running unit finds it decrypted. */
#define KW_CREDENTIAL_PATH "/run/credentials/keyward-keyd.service/" KW_CREDENTIAL_NAME

/* Whether a setting with this value, which may be NULL, names the credential. */
bool kw_credential_is_at(const char *path);

/* Whether this host can give a unit such a credential, now and after a reboot. */
bool kw_credential_is_supported(const kw_site *site);

/* Fails if the file is there and this host cannot decrypt it. */
kw_status kw_credential_check(void);

/* Makes a new root, which reaches the disk only encrypted. */
kw_status kw_credential_write(const kw_output *output);
