#include "proto/map/quoting.h"

#include <string.h>

#include "proto/base/text.h"
#include "proto/base/textfile.h"

/* Pairs: what follows a backslash, and what the two mean. */
static const char double_quote_escapes[] = "n\nt\tr\r\"\"\\\\$$``";
static const char bash_escapes[] = "n\nt\tr\r\"\"\\\\''a\ab\be\033E\033f\fv\v";

bool quoting_starts(const char *text)
{
    return *text == '"' || *text == '\'' || (*text == '$' && text[1] == '\'');
}

bool quoting_is_reference(const char *text)
{
    return *text == '$' && text[1] && strchr(TEXT_LETTERS "_{(", text[1]);
}

static int digit_value(char digit, int base)
{
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *found = digit ? strchr(digits, digit) : NULL;
    int value = found ? (int)(found - digits) : -1;
    value -= value >= 16 ? 6 : 0;
    return value < base ? value : -1;
}

/* The byte that exactly `count` digits spell, or -1. */
static int read_code(const char *digits, int count, int base)
{
    int code = 0;
    for (int i = 0; i < count; i++) {
        int digit = digit_value(digits[i], base);
        if (digit < 0)
            return -1;
        code = code * base + digit;
    }
    return code <= 0xff ? code : -1;
}

/* Passes a backslash and returns the byte that it means. An unknown escape stays as it is. */
static int read_escape(struct scanner *scanner, const char *escapes)
{
    const char *after = ++scanner->next;
    for (const char *pair = escapes; *pair; pair += 2) {
        if (*pair == *after) {
            scanner->next++;
            return (unsigned char)pair[1];
        }
    }
    int code = *after == 'x'             ? read_code(after + 1, 2, 16)
               : escapes == bash_escapes ? read_code(after, 3, 8)
                                         : -1;
    scanner->next += code < 0 ? 0 : 3;
    return code < 0 ? '\\' : code;
}

static int read_part(struct scanner *scanner, struct buffer *out, struct error *error)
{
    bool bash = *scanner->next == '$';
    scanner->next += bash;
    char quote = *scanner->next++;
    const char *escapes = bash ? bash_escapes : quote == '"' ? double_quote_escapes : NULL;
    while (*scanner->next != quote) {
        const char *here = scanner->next;
        if (!*here)
            return error_set(error, "the %c that opens here is never closed", quote);
        if (quote == '"' && text_after(here, "\\\n")) {
            scanner->next += 2;
            scanner->lines++;
            continue;
        }
        int byte = escapes && *here == '\\' ? read_escape(scanner, escapes) : *scanner->next++;
        if (!byte)
            return error_set(error, "no variable can hold a NUL byte");
        scanner->lines += *here == '\n';
        scanner->saw_dollar |= quote == '"' && quoting_is_reference(here);
        buffer_add_char(out, (char)byte);
    }
    scanner->next++;
    return 0;
}

int quoting_read(struct scanner *scanner, const char *stops, struct buffer *out,
                 struct error *error)
{
    for (;;) {
        if (text_after(scanner->next, "\\'")) { /* how shells write 'it'\''s' */
            buffer_add_char(out, '\'');
            scanner->next += 2;
        } else if (!quoting_starts(scanner->next)) {
            break;
        } else if (read_part(scanner, out, error) < 0) {
            return -1;
        }
    }
    for (; !strchr(stops, *scanner->next) && !textfile_blank(scanner->next); scanner->next++) {
        /* A shell would drop the inner quotes of "{"a":1}", which nobody means. */
        if (*scanner->next == '"' || *scanner->next == '\'')
            return error_set(error,
                             "a quote is unmatched, or stands inside quotes of its own kind; "
                             "close it, or write \\\" within double quotes");
        scanner->saw_dollar |= quoting_is_reference(scanner->next);
        buffer_add_char(out, *scanner->next);
    }
    return 0;
}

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

static void write_escaped(struct buffer *out, const char *text, bool expands)
{
    buffer_add_char(out, '"');
    while (*text) {
        size_t length = visible_length(text);
        if (*text == '"' || *text == '\\' || (!expands && quoting_is_reference(text)))
            buffer_add_char(out, '\\');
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

static void write_quoted(struct buffer *out, const char *text, bool expands)
{
    if (is_visible(text) && !strchr(text, '\''))
        buffer_format(out, "'%s'", text);
    else
        write_escaped(out, text, expands);
}

void quoting_write_name(struct buffer *out, const char *name)
{
    if (*name && strchr(TEXT_LETTERS "_*", *name) && !name[strspn(name, TEXT_NAME_BYTES "*.%")])
        buffer_add_text(out, name);
    else
        write_quoted(out, name, false);
}

void quoting_write_value(struct buffer *out, const char *value, bool expands)
{
    const char *plain = expands ? TEXT_NAME_BYTES "-+.,/:=@%^${}" : TEXT_NAME_BYTES "-+.,/:=@%^";
    if (!value[strspn(value, plain)])
        buffer_add_text(out, value);
    else
        write_quoted(out, value, expands);
}
