/* What a file looks like, judged from its start. */
#pragma once

typedef enum kw_look {
    KW_LOOKS_UNREADABLE, /* errno says why */
    KW_LOOKS_PLAIN,      /* also anything but a regular file */
    KW_LOOKS_SECRET,     /* a private key or a root in PEM, or any small file in DER */
    KW_LOOKS_SEALED,     /* a Keyward key file */
} kw_look;

kw_look kw_sniff(const char *path);
