/* Text is formatted into a copy and escaped from there, which is why an argument may be the error's
 * own text. Escaping text twice changes nothing. Text that doesn't fit ends with "...". */
#include "proto/util/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int error_vset(struct error *error, const char *format, va_list args)
{
    int saved = errno;
    char raw[sizeof error->text];
    vsnprintf(raw, sizeof raw, format, args);

    char *out = error->text;
    const char *last = error->text + sizeof error->text - sizeof "\\x00...";
    const char *in = raw;
    for (; *in && out < last; in++) {
        unsigned char byte = (unsigned char)*in;
        if (byte == '\n')
            out = stpcpy(out, "\\n");
        else if (byte < ' ' || byte == 0x7f)
            out += snprintf(out, sizeof "\\x00", "\\x%02x", byte);
        else
            *out++ = *in;
    }
    stpcpy(out, *in ? "..." : "");
    error->code = ERROR_OTHER;
    error->hint_length = 0;
    errno = saved;
    return -1;
}

int error_set(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_vset(error, format, args);
    va_end(args);
    return -1;
}

int error_no_memory(struct error *error)
{
    return error_set(error, "out of memory");
}

int error_set_code(struct error *error, enum error_code code)
{
    error->code = code;
    return -1;
}

/* The text may have been cut short, and some or all of the hint with it. */
static void measure_hint(struct error *error, size_t cause_length)
{
    size_t length = strlen(error->text);
    if (length > cause_length && error->text[cause_length] == ';')
        error->hint_length = length - cause_length;
}

int error_set_hint(struct error *error, const char *format, ...)
{
    struct error hint;
    va_list args;
    va_start(args, format);
    error_vset(&hint, format, args);
    va_end(args);

    enum error_code code = error->code;
    size_t cause_length = strlen(error->text) - error->hint_length;
    error_set(error, "%.*s; %s", (int)cause_length, error->text, hint.text);
    measure_hint(error, cause_length);
    return error_set_code(error, code);
}

int error_prefix(struct error *error, const char *format, ...)
{
    struct error prefix;
    va_list args;
    va_start(args, format);
    error_vset(&prefix, format, args);
    va_end(args);

    enum error_code code = error->code;
    size_t cause_length = strlen(prefix.text) + strlen(error->text) - error->hint_length;
    error_set(error, "%s%s", prefix.text, error->text);
    measure_hint(error, cause_length);
    return error_set_code(error, code);
}
