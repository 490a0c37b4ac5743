/* A message goes out in one write, so the lines of ranks that share a stderr don't mix. */
#include "proto/util/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/error.h"
#include "proto/util/io.h"

int log_error(const char *format, ...)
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

void *check_oom(void *allocated)
{
    if (!allocated)
        _exit(log_error("out of memory"));
    return allocated;
}

void check_oom_status(int result)
{
    if (result < 0)
        check_oom(NULL);
}

const char *xbuffer_text(const struct buffer *buffer)
{
    if (buffer->failed)
        check_oom(NULL);
    return buffer_text(buffer);
}

void *xcalloc(size_t count, size_t size)
{
    return check_oom(calloc(count ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return check_oom(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return check_oom(length < 0 ? NULL : text);
}
