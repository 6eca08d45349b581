/* `keyward-image bundle`: puts a manifest and the parts together in memory, and signs that. */
#include "complain.h"
#include "manifest.h"
#include "sign.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* For memory that starts at 0x80000000. Each leaves room for the stage that loads the bundle. */
#define FIRMWARE_ADDRESS 0x80100000
#define KERNEL_ADDRESS 0x80400000
#define PIECE_SIZE (64 * 1024)

static bool append(kw_input *payload, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(payload->descriptor, bytes + done, size - done);

        if (count < 0)
            return kw_complain("cannot put the bundle together in memory: %m");
        done += (size_t)count;
    }
    payload->size += size;
    return true;
}

static bool append_file(kw_input *payload, const kw_input *file)
{
    uint8_t piece[PIECE_SIZE];

    for (uint64_t at = 0; at < file->size; at += sizeof(piece)) {
        size_t size = file->size - at < sizeof(piece) ? file->size - at : sizeof(piece);

        if (!kw_input_read(file, at, piece, size) || !append(payload, piece, size))
            return false;
    }
    return kw_input_check_unchanged(file);
}

/* Catches the files that are commonly given by mistake, and finds how much memory a part takes. */
static bool examine(const kw_input *file, size_t type, kw_bundle_part *part)
{
    uint8_t start[KW_BUNDLE_KERNEL_HEADER_SIZE] = {0};
    bool is_code = type == KW_BUNDLE_KERNEL || type == KW_BUNDLE_FIRMWARE;

    if (file->size == 0)
        return kw_complain("%s is empty", file->path);
    if (!kw_input_read(file, 0, start, file->size < sizeof(start) ? file->size : sizeof(start)))
        return false;
    if (is_code && memcmp(start, "\037\213", 2) == 0)
        return kw_complain("%s is compressed; unpack it with gunzip first", file->path);
    if (is_code && memcmp(start, "\177ELF", 4) == 0)
        return kw_complain("%s is an ELF file; give the flat binary, such as Linux's Image",
                           file->path);
    if (type == KW_BUNDLE_DTB && memcmp(start, "\xd0\x0d\xfe\xed", 4) != 0)
        return kw_complain("%s is not a compiled device tree; dtc makes one", file->path);
    uint64_t needs = type == KW_BUNDLE_KERNEL ? kw_bundle_kernel_needs(start) : 0;
    if (type == KW_BUNDLE_KERNEL && needs == 0)
        kw_say("note: %s has no header of a RISC-V Linux Image, and will be entered at its first "
               "byte",
               file->path);
    part->size = file->size;
    part->memory_size = needs > file->size ? needs : file->size;
    return true;
}

static bool open_part(const kw_options *options, size_t type, kw_input *file, kw_bundle_part *part)
{
    return kw_input_open(file, options->parts[type]) &&
           kw_sign_check_input(options, kw_bundle_part_name(type), file) &&
           (!kw_names_file(options->out, &file->facts) ||
            kw_complain("%s is an input, and is never replaced; choose another --out",
                        options->out)) &&
           examine(file, type, part);
}

/* Linux maps itself in pages of 2 MiB, so nothing else may share its last one. */
static void place(kw_bundle *bundle, uint64_t address)
{
    if (address == 0)
        address = bundle->parts[KW_BUNDLE_FIRMWARE].size > 0 ? FIRMWARE_ADDRESS : KERNEL_ADDRESS;
    for (kw_bundle_part *part = bundle->parts; part < bundle->parts + KW_BUNDLE_PARTS; part++) {
        if (part->size == 0)
            continue;
        part->address = address;
        address += part->memory_size;
        address += -address % KW_BUNDLE_KERNEL_ALIGNMENT;
    }
}

static bool assemble(kw_manifest *manifest, const kw_input *files, kw_input *payload)
{
    uint8_t bytes[KW_BUNDLE_MANIFEST_SIZE];
    mode_t mode = ~(mode_t)0;

    payload->descriptor = memfd_create("bundle", MFD_CLOEXEC);
    if (payload->descriptor < 0)
        return kw_complain("cannot put the bundle together in memory: %m");
    kw_bundle_write(&manifest->bundle, bytes);
    if (!append(payload, bytes, sizeof(bytes)))
        return false;
    for (const kw_input *file = files; file < files + KW_BUNDLE_PARTS; file++) {
        if (file->path == NULL)
            continue;
        if (!append_file(payload, file))
            return false;
        mode &= file->facts.st_mode;
    }
    if (fstat(payload->descriptor, &payload->facts) != 0)
        return kw_complain("cannot put the bundle together in memory: %m");
    /* So that the output is readable by no more users than any part. */
    payload->facts.st_mode &= mode;
    manifest->verdict = kw_bundle_read(bytes, payload->size, &manifest->bundle);
    return manifest->verdict == KW_BUNDLE_GOOD ||
           kw_complain("%s; --load-address must be a multiple of 2 MiB, or of 4 KiB for firmware",
                       kw_bundle_explain(manifest->verdict));
}

bool kw_make_bundle(const kw_options *options)
{
    kw_manifest manifest = {.bundle.version = options->version};
    kw_bundle *bundle = &manifest.bundle;
    kw_input files[KW_BUNDLE_PARTS];
    kw_input payload = {.path = options->parts[KW_BUNDLE_KERNEL], .descriptor = -1};
    bool done = true;

    snprintf(bundle->cmdline, sizeof(bundle->cmdline), "%s", options->cmdline);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        files[i] = (kw_input){.descriptor = -1};
        if (done && options->parts[i] != NULL)
            done = open_part(options, i, &files[i], &bundle->parts[i]);
    }
    place(bundle, options->load_address);
    done = done && assemble(&manifest, files, &payload) && kw_sign_input(options, &payload);
    if (done)
        kw_manifest_print(&manifest, false);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++)
        kw_input_close(&files[i]);
    kw_input_close(&payload);
    return done;
}
