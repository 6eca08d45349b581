/* The benchmark's baseline, in place of stage.c: loads and hashes in one pass, and runs nothing. */
#include "console.h"
#include "hash.h"
#include "load.h"
#include "machine.h"

void kw_boot_help([[maybe_unused]] uint64_t hart, [[maybe_unused]] size_t seat)
{
}

void kw_boot_main([[maybe_unused]] uint64_t hart, uint64_t tree)
{
    const kw_machine *machine = kw_machine_read(tree);
    uint64_t since = kw_cpu_time();
    const kw_bundle *bundle = kw_load_begin(&machine->layout);
    uint64_t from = machine->layout.source.start + KW_IMAGE_PREFIX_SIZE + KW_BUNDLE_MANIFEST_SIZE;
    uint8_t digest[SHA3_384_DIGEST_SIZE];
    struct sha3_384_ctx state;

    sha3_384_init(&state);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; from += bundle->parts[i++].size)
        kw_hash_copy(&state, kw_cpu_pointer(bundle->parts[i].address), kw_cpu_pointer(from),
                     bundle->parts[i].size);
    sha3_384_digest(&state, sizeof(digest), digest);
    kw_boot_say("one pass gave %lx in %lu us", kw_image_get_number(digest, 8),
                kw_machine_microseconds(machine, kw_cpu_time() - since));
    kw_boot_halt();
}
