/* The checks of `keyward doctor`. Each reports what it finds, and leaves what later ones need. */
#pragma once

#include "doctor/findings.h"
#include "keys/holders.h"

typedef struct kw_doctor {
    kw_findings findings;
    const char *key_path; /* NULL without FILE */
    char config_path[PATH_MAX];
    kw_settings settings;      /* those that are spelt right */
    const char *backend;       /* NULL unless the config names one that exists */
    OSSL_LIB_CTX *application; /* set up by the config; NULL if that has a fault */
    kw_open_holder reached;    /* open if the holder answers */
    kw_buffer contents;        /* of FILE */
    kw_keyfile *file;          /* NULL unless FILE is a Keyward key file */
    EVP_PKEY *ordinary;        /* FILE's key, if it is an ordinary one with no passphrase */
    bool slot_works;
} kw_doctor;

/* In this order. `certificate_path` and `user` may be NULL. */
void kw_doctor_check_config(kw_doctor *doctor);
void kw_doctor_check_holder(kw_doctor *doctor);
void kw_doctor_check_key(kw_doctor *doctor);
void kw_doctor_check_certificates(kw_doctor *doctor, const char *certificate_path);
void kw_doctor_check_user(kw_doctor *doctor, const char *user);

/* Appends, as char[PATH_MAX] each, the files that may be roots, in the places that we know of. */
kw_status kw_doctor_find_roots(const kw_doctor *doctor, kw_buffer *paths);
