#include "proto/util/textfile.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define DOS_END_OF_FILE '\x1a'

int textfile_load(const char *path, struct buffer *into, struct error *error)
{
    bool piped = strcmp(path, "-") == 0;
    if ((piped ? io_read_all(STDIN_FILENO, into) : io_read_file(path, into)) == 0)
        return 0;
    const char *name = piped ? "standard input" : path;
    if (errno == EFBIG)
        return error_set(error, "%s is over the limit of %zu MiB", name, into->cap >> 20);
    return error_set(error, "can't read %s: %s", name, strerror(errno));
}

static void add_utf8(struct buffer *out, uint32_t code)
{
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_add_char(out, (char)(lead[more] | code >> 6 * more));
    while (more-- > 0)
        buffer_add_char(out, (char)(0x80 | (code >> 6 * more & 0x3f)));
}

/* iconv would do, but loads modules that minimal systems lack. Stops at what is not UTF-16. */
static bool add_utf16(struct buffer *out, const unsigned char *data, size_t size)
{
    size_t high = data[0] == 0xff;
    uint32_t pending = 0;
    for (size_t i = 2; i + 1 < size; i += 2) {
        uint32_t unit = (uint32_t)data[i + high] << 8 | data[i + 1 - high];
        if ((unit >> 10 == 0x37) != (pending != 0))
            return false;
        if (unit >> 10 == 0x36) {
            pending = unit;
            continue;
        }
        add_utf8(out, pending ? 0x10000 + ((pending & 0x3ff) << 10 | (unit & 0x3ff)) : unit);
        pending = 0;
    }
    return size % 2 == 0 && !pending;
}

/* Works in place from `start` up to a NUL, and returns the line that it stopped on. */
static size_t unify_line_ends(struct buffer *text, size_t start, bool *met_nul)
{
    size_t line = 1;
    char *out = text->data + start;
    const char *in = out;
    for (; *in; in++) {
        if (*in == '\r') {
            /* CRLF that went through a second conversion has two CRs. */
            in += in[1] == '\n' ? 1 : in[1] == '\r' && in[2] == '\n' ? 2 : 0;
            *out = '\n';
        } else {
            *out = *in;
        }
        line += *out++ == '\n';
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
    bool whole = true;
    if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
        whole = add_utf16(out, data, size);
    else if (size >= 3 && memcmp(data, UTF8_BOM, 3) == 0)
        buffer_append(out, (const char *)data + 3, size - 3);
    else
        buffer_append(out, data, size);
    if (!buffer_extend(out, 0))
        return error_no_memory(error);

    bool met_nul;
    size_t line = unify_line_ends(out, start, &met_nul);
    if (met_nul)
        return error_set(error, "%s:%zu: a NUL byte, so this is not plain text; save it as UTF-8",
                         file, line);
    if (!whole)
        return error_set(error, "%s:%zu: broken UTF-16; save the file as UTF-8", file, line);
    return 0;
}

size_t textfile_blank(const char *text)
{
    static const char *const unseen[] = {"\xc2\xa0", "\xe2\x80\x8b", "\xe2\x80\xaf", "\xe3\x80\x80",
                                         UTF8_BOM};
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
    for (size_t blank; (blank = textfile_blank(text + length));)
        length += blank;
    return length;
}
