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
