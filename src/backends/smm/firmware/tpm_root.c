/* The commands are spelt out as in TPM 2.0 Part 3. A change to the first two changes every root. */
#include "tpm_root.h"

#include <string.h>

#define TRIES 8
#define HEADER_SIZE 10
#define HANDLE_SIZE 4
#define FILLER_SIZE 64
#define RC_YIELDED 0x908
#define RC_TESTING 0x90a
#define RC_RETRY 0x922

#define U16(value) (uint8_t)((value) >> 8), (uint8_t)(value)
#define U32(value) U16((value) >> 16), U16(value)
/* `run` fills in the size. */
#define HEADER(tag, code) U16(tag), U32(0), U32(code)
#define EMPTY_PASSWORD U32(9), U32(0x40000009), U16(0), 0, U16(0)

static bool run(tcg2_protocol *tpm, uint8_t *command, uint8_t size, uint8_t *reply, uint32_t room)
{
    uint32_t code = RC_RETRY;

    command[5] = size;
    for (int i = 0; i < TRIES && (code == RC_RETRY || code == RC_YIELDED || code == RC_TESTING);
         i++) {
        if (tpm->submit(tpm, size, command, room, reply) != EFI_SUCCESS)
            return false;
        memcpy(&code, reply + HEADER_SIZE - sizeof(code), sizeof(code));
        code = __builtin_bswap32(code);
    }
    return code == 0;
}

/*
 * A TPM's buffer keeps what later commands and replies do not overwrite, and the operating system
 * can read it. Both TPM2_Hash of these zeros and its reply reach past the place of the root.
 */
static void overwrite_buffer(tcg2_protocol *tpm, uint8_t *reply, uint32_t room)
{
    /* clang-format off */
    uint8_t hash[] = {
        HEADER(0x8001, 0x17d), U16(FILLER_SIZE),
        [HEADER_SIZE + 2 + FILLER_SIZE] = U16(0xb), U32(0x40000007) /* no hierarchy */,
    };
    /* clang-format on */

    /* A refused command has been written too, and giving up the root would not hide it. */
    (void)run(tpm, hash, sizeof(hash), reply, room);
}

bool kw_tpm_root_derive(tcg2_protocol *tpm, uint8_t root[KW_SMM_ROOT_SIZE])
{
    /* clang-format off */
    uint8_t create_primary[] = {
        HEADER(0x8002, 0x131), U32(0x4000000c) /* the platform hierarchy */, EMPTY_PASSWORD,
        U16(4), U16(0), U16(0),    /* no password and no data */
        U16(16), U16(8), U16(0xb), /* a keyed hash, named by SHA-256 */
        U32(0x40472),              /* fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, noDA, sign */
        U16(0), U16(5), U16(0xb),  /* no policy; HMAC with SHA-256 */
        U16(0), U16(0), U32(0),    /* no unique value, outside information or PCRs */
    };
    uint8_t hmac[] = {
        HEADER(0x8002, 0x155), U32(0) /* the key */, EMPTY_PASSWORD,
        U16(16), 'k', 'e', 'y', 'w', 'a', 'r', 'd', ' ', 's', 'm', 'm', ' ', 'r', 'o', 'o', 't',
        U16(0xb),
    };
    /* clang-format on */
    uint8_t flush[] = {HEADER(0x8001, 0x165), U32(0)};
    uint8_t reply[1024] = {0};
    /* After the header come the size of the parameters, and the size of the HMAC. */
    const uint8_t *result = reply + HEADER_SIZE + 4 + 2;

    if (!run(tpm, create_primary, sizeof(create_primary), reply, sizeof(reply)))
        return false;
    memcpy(hmac + HEADER_SIZE, reply + HEADER_SIZE, HANDLE_SIZE);
    memcpy(flush + HEADER_SIZE, reply + HEADER_SIZE, HANDLE_SIZE);

    bool derived =
        run(tpm, hmac, sizeof(hmac), reply, sizeof(reply)) && result[-1] == KW_SMM_ROOT_SIZE;
    memcpy(root, result, KW_SMM_ROOT_SIZE);
    kw_smm_wipe(reply, sizeof(reply));
    /* Left loaded, the key would give the root to anyone. */
    bool flushed = run(tpm, flush, sizeof(flush), reply, sizeof(reply));
    overwrite_buffer(tpm, reply, sizeof(reply));
    return flushed && derived;
}
