/* UTF-16 is decoded here and not by iconv. glibc keeps that converter in a module, and a static
 * program such as rankenv can load it only together with the libc.so that it was built against,
 * which another node or a container need not have. The built-in UCS-2 has no surrogate pairs. */
#include "proto/util/textfile.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

#define UTF16_LITTLE_ENDIAN_BOM "\xff\xfe"
#define UTF16_BIG_ENDIAN_BOM "\xfe\xff"
#define DOS_END_OF_FILE '\x1a'

/* UTF-16 writes a character from U+10000 up as a high and a low surrogate, with ten bits in each.
 */
enum {
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_BITS = 10,
    SURROGATE_MASK = (1 << SURROGATE_BITS) - 1,
    FIRST_PAIRED_CHARACTER = 0x10000,
};

int textfile_load(const char *path, struct buffer *into, struct error *error)
{
    bool piped = strcmp(path, "-") == 0;
    int result = piped ? io_read_all(STDIN_FILENO, into) : io_read_file(path, into);
    if (result == 0)
        return 0;
    const char *name = piped ? "standard input" : path;
    if (errno == EFBIG)
        return error_set(error, "%s is over the limit of %zu MiB", name, into->cap >> 20);
    return error_set(error, "can't read %s: %s", name, strerror(errno));
}

/* The first byte says how many follow, and each of those holds six bits. */
void textfile_add_utf8(struct buffer *out, uint32_t code)
{
    static const unsigned char first_byte[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_add_char(out, (char)(first_byte[following] | code >> 6 * following));
    for (int i = following - 1; i >= 0; i--)
        buffer_add_char(out, (char)(0x80 | (code >> 6 * i & 0x3f)));
}

static bool has_bom(const void *data, size_t size, const char *bom)
{
    return size >= strlen(bom) && memcmp(data, bom, strlen(bom)) == 0;
}

/* `data` starts with its byte order mark. Stops and returns false at anything that isn't UTF-16. */
static bool add_utf16(struct buffer *out, const unsigned char *data, size_t size)
{
    bool big_endian = has_bom(data, size, UTF16_BIG_ENDIAN_BOM);
    uint32_t high = 0; /* a high surrogate that awaits its low one */
    for (size_t i = 2; i + 1 < size; i += 2) {
        uint32_t unit = big_endian ? data[i] << 8 | data[i + 1] : data[i + 1] << 8 | data[i];
        uint32_t kind = unit & ~(uint32_t)SURROGATE_MASK;
        if (high) {
            if (kind != LOW_SURROGATE)
                return false;
            uint32_t offset = (high & SURROGATE_MASK) << SURROGATE_BITS | (unit & SURROGATE_MASK);
            textfile_add_utf8(out, FIRST_PAIRED_CHARACTER + offset);
            high = 0;
        } else if (kind == HIGH_SURROGATE) {
            high = unit;
        } else if (kind == LOW_SURROGATE) {
            return false;
        } else {
            textfile_add_utf8(out, unit);
        }
    }
    return size % 2 == 0 && !high;
}

/* `text` starts with a CR. A CRLF that went through a second conversion has two CRs. */
static size_t line_end_length(const char *text)
{
    if (text[1] == '\n')
        return 2;
    if (text[1] == '\r' && text[2] == '\n')
        return 3;
    return 1;
}

/* Works in place from `start` up to the first NUL, and returns the line that it stopped on. */
static size_t unify_line_ends(struct buffer *text, size_t start, bool *met_nul)
{
    size_t line = 1;
    char *out = text->data + start;
    const char *in = out;
    while (*in) {
        char byte = *in;
        if (byte == '\r') {
            in += line_end_length(in);
            byte = '\n';
        } else {
            in++;
        }
        *out++ = byte;
        if (byte == '\n')
            line++;
    }
    *met_nul = in != text->data + text->size;
    if (out > text->data + start && out[-1] == DOS_END_OF_FILE)
        out--;
    buffer_truncate(text, (size_t)(out - text->data));
    return line;
}

int textfile_decode(const char *file, const void *data, size_t size, struct buffer *out,
                    struct error *error)
{
    size_t start = out->size;
    bool well_formed = true;
    if (has_bom(data, size, UTF16_LITTLE_ENDIAN_BOM) || has_bom(data, size, UTF16_BIG_ENDIAN_BOM))
        well_formed = add_utf16(out, data, size);
    else if (has_bom(data, size, UTF8_BOM))
        buffer_append(out, (const char *)data + strlen(UTF8_BOM), size - strlen(UTF8_BOM));
    else
        buffer_append(out, data, size);
    /* This reports any failure above, and gives an empty buffer its NUL. */
    if (!buffer_extend(out, 0))
        return error_no_memory(error);

    bool met_nul;
    size_t line = unify_line_ends(out, start, &met_nul);
    if (met_nul) {
        error_set(error, "%s:%zu: a NUL byte, so this is not plain text", file, line);
        return error_set_hint(error, "save it as UTF-8");
    }
    if (!well_formed) {
        error_set(error, "%s:%zu: broken UTF-16", file, line);
        return error_set_hint(error, "save the file as UTF-8");
    }
    return 0;
}

size_t textfile_blank(const char *text)
{
    static const char *const unseen[] = {
        "\xc2\xa0",     /* no-break space */
        "\xe2\x80\x8b", /* zero-width space */
        "\xe2\x80\xaf", /* narrow no-break space */
        "\xe3\x80\x80", /* ideographic space */
        UTF8_BOM,
    };
    if ((unsigned char)*text < 0x80)
        return *text == ' ' || *text == '\t' || *text == '\f';
    for (size_t i = 0; i < COUNT_OF(unseen); i++)
        if (text_after(text, unseen[i]))
            return strlen(unseen[i]);
    return 0;
}

size_t textfile_blanks(const char *text)
{
    size_t length = 0;
    for (;;) {
        size_t blank = textfile_blank(text + length);
        if (blank == 0)
            return length;
        length += blank;
    }
}
