#include "manifest.h"

#include "complain.h"

#include <inttypes.h>
#include <stdio.h>

bool kw_manifest_read(const kw_input *image, kw_manifest *manifest)
{
    uint8_t bytes[KW_BUNDLE_MANIFEST_SIZE];
    uint64_t length = image->size - KW_IMAGE_PREFIX_SIZE;

    if (!kw_input_read(image, KW_IMAGE_PREFIX_SIZE, bytes,
                       length < sizeof(bytes) ? length : sizeof(bytes)))
        return false;
    manifest->verdict = kw_bundle_read(bytes, length, &manifest->bundle);
    return true;
}

bool kw_manifest_accept(const kw_manifest *manifest, const char *path)
{
    return manifest->verdict == KW_BUNDLE_GOOD || manifest->verdict == KW_BUNDLE_NOT_A_BUNDLE ||
           kw_complain("%s is a bundle that cannot boot: %s", path,
                       kw_bundle_explain(manifest->verdict));
}

static void print_text(const kw_bundle *bundle)
{
    printf("Bundle version:  %" PRIu64 "\nCommand line:    %s\n", bundle->version, bundle->cmdline);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const kw_bundle_part *part = &bundle->parts[i];

        if (part->size > 0)
            printf("Part:            %s, %" PRIu64 " bytes at 0x%" PRIx64 "\n",
                   kw_bundle_part_name(i), part->size, part->address);
    }
}

static void print_json(const kw_bundle *bundle)
{
    const char *separator = "";

    printf(", \"bundle\": {\"version\": %" PRIu64 ", \"cmdline\": \"", bundle->version);
    /* It is printable ASCII. */
    for (const char *letter = bundle->cmdline; *letter != '\0'; letter++)
        printf("%s%c", *letter == '"' || *letter == '\\' ? "\\" : "", *letter);
    fputs("\", \"parts\": [", stdout);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const kw_bundle_part *part = &bundle->parts[i];

        if (part->size == 0)
            continue;
        printf("%s{\"type\": \"%s\", \"size\": %" PRIu64 ", \"address\": %" PRIu64
               ", \"memory_size\": %" PRIu64 "}",
               separator, kw_bundle_part_name(i), part->size, part->address, part->memory_size);
        separator = ", ";
    }
    fputs("]}", stdout);
}

void kw_manifest_print(const kw_manifest *manifest, bool json)
{
    if (manifest->verdict == KW_BUNDLE_GOOD)
        (json ? print_json : print_text)(&manifest->bundle);
}
