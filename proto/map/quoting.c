#include "proto/map/quoting.h"

#include <string.h>

#include "proto/util/text.h"
#include "proto/util/textfile.h"

/* The bytes of the character at `text`, or 0 for one that an editor might not show or keep. */
static size_t visible_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (*bytes < 0x80)
        return *bytes >= ' ' && *bytes != 0x7f;
    if (*bytes < 0xc2 || *bytes > 0xf4 || textfile_blank(text))
        return 0;
    size_t length = *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    uint32_t code = *bytes & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    return code >= lowest[length] && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}

static bool is_visible(const char *text)
{
    for (size_t length; *text; text += length)
        if (!(length = visible_length(text)))
            return false;
    return true;
}

enum dollars {
    DOLLARS_ARE_TEXT,
    DOLLARS_STAY,   /* on a template line, which reads them after the quotes are off */
    DOLLARS_EXPAND, /* the text is a template, and the file's own expansion is to do its work */
};

static void write_escaped(struct buffer *out, const char *text, enum dollars dollars)
{
    buffer_add_char(out, '"');
    while (*text) {
        size_t length = visible_length(text);
        bool escaped = dollars == DOLLARS_EXPAND && *text == '$' && strchr("$}", text[1]);
        if (escaped || strchr("\"\\`", *text) || (*text == '$' && dollars == DOLLARS_ARE_TEXT))
            buffer_add_char(out, '\\');
        text += escaped;
        if (length)
            buffer_append(out, text, length);
        else if (*text == '\n' || *text == '\t')
            buffer_add_text(out, *text == '\n' ? "\\n" : "\\t");
        else
            buffer_format(out, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    buffer_add_char(out, '"');
}

static void write_quoted(struct buffer *out, const char *text, enum dollars dollars)
{
    if (is_visible(text) && !strchr(text, '\''))
        buffer_format(out, "'%s'", text);
    else
        write_escaped(out, text, dollars);
}

void quoting_write_name(struct buffer *out, const char *name)
{
    if (*name && strchr(TEXT_LETTERS "_*", *name) && !name[strspn(name, TEXT_NAME_BYTES "*.%")])
        buffer_add_text(out, name);
    else
        write_quoted(out, name, DOLLARS_ARE_TEXT);
}

static bool is_plain(const char *value, const char *more)
{
    while (*(value += strspn(value, TEXT_NAME_BYTES "-+.,/:=@%^")) && strchr(more, *value))
        value++;
    return !*value;
}

void quoting_write_value(struct buffer *out, const char *value)
{
    if (is_plain(value, ""))
        buffer_add_text(out, value);
    else
        write_quoted(out, value, DOLLARS_ARE_TEXT);
}

void quoting_write_template(struct buffer *out, const char *template)
{
    if (is_plain(template, "${}"))
        buffer_add_text(out, template);
    else
        write_quoted(out, template, DOLLARS_STAY);
}

void quoting_write_expanding(struct buffer *out, const char *template)
{
    write_escaped(out, template, DOLLARS_EXPAND);
}
