#include "proto/base/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/error.h"
#include "proto/base/io.h"

int complain(const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);

    char line[sizeof error.text + sizeof "rankenv: \n"];
    int length = snprintf(line, sizeof line, "rankenv: %s\n", error.text);
    io_write_all(STDERR_FILENO, line, (size_t)length);
    return EXIT_OWN_FAILURE;
}

void *must(void *allocated)
{
    if (!allocated)
        _exit(complain("out of memory"));
    return allocated;
}

void must_succeed(int result)
{
    if (result < 0)
        must(NULL);
}

const char *must_text(const struct buffer *buffer)
{
    must_succeed(buffer->failed ? -1 : 0);
    return buffer_text(buffer);
}

void *must_calloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

char *must_strdup(const char *text)
{
    return must(strdup(text));
}

char *must_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return must(length < 0 ? NULL : text);
}
