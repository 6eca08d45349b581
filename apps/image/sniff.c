#include "sniff.h"

#include <openssl/asn1.h>
#include <openssl/err.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SAMPLE_SIZE 65536

static bool contains(const char *sample, size_t size, const char *text)
{
    return memmem(sample, size, text, strlen(text)) != NULL;
}

/* As are keys in DER, PKCS#12 files, and Keyward's own without their armour. */
static bool is_one_sequence(const char *sample, size_t size)
{
    const uint8_t *cursor = (const uint8_t *)sample;
    long length = 0;
    int tag = 0;
    int class = 0;

    ERR_set_mark();
    bool found =
        ASN1_get_object(&cursor, &length, &tag, &class, (long)size) == V_ASN1_CONSTRUCTED &&
        tag == V_ASN1_SEQUENCE && (const char *)cursor + length == sample + size;
    ERR_pop_to_mark();
    return found;
}

static kw_look judge(const char *sample, size_t size)
{
    if (is_one_sequence(sample, size))
        return contains(sample, size, "keyward key") ? KW_LOOKS_SEALED : KW_LOOKS_SECRET;
    /* A firmware image may well have the words of a PEM label in it, but is not text. */
    if (memchr(sample, '\0', size) != NULL)
        return KW_LOOKS_PLAIN;
    if (contains(sample, size, "KEYWARD PRIVATE KEY-----"))
        return KW_LOOKS_SEALED;
    return contains(sample, size, "PRIVATE KEY-----") || contains(sample, size, "KEYWARD ROOT-----")
               ? KW_LOOKS_SECRET
               : KW_LOOKS_PLAIN;
}

kw_look kw_sniff(const char *path)
{
    char sample[SAMPLE_SIZE];
    struct stat facts;

    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return KW_LOOKS_PLAIN;
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return KW_LOOKS_UNREADABLE;
    size_t size = fread(sample, 1, sizeof(sample), file);
    kw_look look = ferror(file) ? KW_LOOKS_UNREADABLE : judge(sample, size);
    explicit_bzero(sample, size);
    fclose(file);
    return look;
}
