/* keyd.conf. The input up to a byte 0xff is that file, and the rest is any file that it includes.
 */
#include "fuzz.h"

#include "core/base/file.h"
#include "core/config/keyd_file.h"

#include <openssl/err.h>
#include <string.h>

#define MAIN "keyd.conf"

static kw_span files[2];

/* In place of the real one, so that no input makes us open a file. */
kw_status kw_file_read(const char *path, kw_buffer *contents)
{
    kw_buffer_append(contents, files[strcmp(path, MAIN) != 0]);
    return KW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    const uint8_t *end = memchr(input, 0xff, size);
    kw_settings settings = {0};

    files[0] = (kw_span){input, end != NULL ? (size_t)(end - input) : size};
    files[1] = end != NULL ? (kw_span){end + 1, size - files[0].size - 1} : (kw_span){0};
    (void)kw_config_read_keyd(MAIN, &settings);
    kw_settings_free(&settings);
    ERR_clear_error();
    return 0;
}
