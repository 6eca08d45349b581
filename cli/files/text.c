#include "files/text.h"

#include "core/base/pem.h"

#include <ctype.h>
#include <string.h>

#define ASCII_LIMIT 0x80

bool kw_text_is_utf16(kw_span contents)
{
    return contents.size >= 2 &&
           (memcmp(contents.data, "\xff\xfe", 2) == 0 || memcmp(contents.data, "\xfe\xff", 2) == 0);
}

kw_status kw_text_from_utf16(kw_span contents, kw_buffer *text)
{
    size_t low = contents.data[0] == 0xff ? 0 : 1;

    for (size_t at = 2; at + 1 < contents.size; at += 2) {
        const uint8_t *unit = contents.data + at;
        bool is_ascii = unit[1 - low] == 0 && unit[low] < ASCII_LIMIT;
        kw_buffer_append(text, is_ascii ? (kw_span){unit + low, 1} : kw_span_of_text("?"));
    }
    return kw_buffer_status(text);
}

/* Takes the next line that is not blank, without the space around it. Empty at the end. */
static kw_span take_line(kw_span *rest)
{
    while (rest->size > 0 && isspace(rest->data[0]))
        *rest = (kw_span){rest->data + 1, rest->size - 1};

    kw_span line = {rest->data, 0};
    while (line.size < rest->size && line.data[line.size] != '\r' && line.data[line.size] != '\n')
        line.size++;
    *rest = (kw_span){rest->data + line.size, rest->size - line.size};
    while (line.size > 0 && isspace(line.data[line.size - 1]))
        line.size--;
    return line;
}

/* The headers of a traditional encrypted key end with the block's only blank line. */
static kw_status tidy_lines(kw_span block, kw_buffer *text)
{
    bool after_header = false;

    for (kw_span line = take_line(&block); line.size > 0; line = take_line(&block)) {
        bool is_header = memchr(line.data, ':', line.size) != NULL;
        kw_buffer_append(text, kw_span_of_text(after_header && !is_header ? "\n" : ""));
        kw_buffer_append(text, line);
        kw_buffer_append(text, kw_span_of_text("\n"));
        after_header = is_header;
    }
    return kw_buffer_status(text);
}

kw_status kw_text_tidy_pem(kw_span block, const char *label, kw_buffer *text)
{
    kw_buffer der = {0};

    /* Plain base64 needs no lines at all. */
    kw_status status = kw_pem_decode(block, label, &der) == KW_OK
                           ? kw_pem_encode(kw_buffer_span(&der), label, text)
                           : tidy_lines(block, text);
    kw_buffer_free(&der);
    return status;
}
