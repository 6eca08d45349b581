#include "complain.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void kw_say(const char *format, ...)
{
    int error = errno;
    va_list arguments;

    flockfile(stderr);
    /* The progress bar may have the line. */
    fprintf(stderr, "%skeyward-image: ", isatty(STDERR_FILENO) ? "\r\033[K" : "");
    errno = error;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void kw_say_openssl_errors(void)
{
    const char *data = "";

    for (unsigned long code; (code = ERR_get_error_all(NULL, NULL, NULL, &data, NULL)) != 0;) {
        const char *reason = ERR_reason_error_string(code);
        bool both = reason != NULL && data[0] != '\0';

        /* Every decoder that had no use for a file says so. */
        if (ERR_GET_REASON(code) != ERR_R_UNSUPPORTED && (reason != NULL || data[0] != '\0'))
            fprintf(stderr, "  %s%s%s\n", reason != NULL ? reason : "", both ? ": " : "", data);
    }
}

bool kw_accept(kw_image_verdict verdict, const char *path, const kw_image_header *header,
               uint64_t file_size)
{
    switch (verdict) {
    case KW_IMAGE_GOOD:
        return true;
    case KW_IMAGE_NOT_AN_IMAGE:
        return kw_complain("%s is not a signed image; `keyward-image sign` makes one", path);
    case KW_IMAGE_UNKNOWN_VERSION:
        return kw_complain("%s has format version %u, and this program reads %d; it is damaged, or "
                           "needs a newer keyward-image",
                           path, header->version, KW_IMAGE_VERSION);
    case KW_IMAGE_UNKNOWN_ALGORITHM:
        return kw_complain("%s names an unknown algorithm (hash %u, signature %u); it is damaged, "
                           "or needs a newer keyward-image",
                           path, header->hash, header->scheme);
    case KW_IMAGE_BAD_HEADER:
        return kw_complain("the header of %s is damaged", path);
    case KW_IMAGE_CUT_SHORT:
    case KW_IMAGE_EXTENDED:
        if (file_size < KW_IMAGE_PREFIX_SIZE)
            return kw_complain("%s is cut short, before its payload starts", path);
        return kw_complain("%s is %s: its payload has %" PRIu64 " bytes, and should have %" PRIu64,
                           path, verdict == KW_IMAGE_CUT_SHORT ? "cut short" : "too long",
                           file_size - KW_IMAGE_PREFIX_SIZE, header->length);
    case KW_IMAGE_ANOTHER_KEY:
        return kw_complain(
            "%s names another key than this one; `keyward-image inspect` shows which", path);
    case KW_IMAGE_BAD_SIGNATURE:
        return kw_complain("the signature of %s does not match: it was changed after signing",
                           path);
    case KW_IMAGE_HASH_FAILED:
        break;
    }
    return kw_complain_crypto("cannot hash %s", path);
}
