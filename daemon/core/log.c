/* A line is formatted as an error's text is, so a peer's words can't forge a second line. */
#include "daemon/core/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "proto/util/io.h"

enum {
    /* log_limited writes at most this many lines in this time. */
    BURST_LINES = 50,
    BURST_MS = 10000,
};

__attribute__((format(printf, 2, 0))) static void write_line(int priority, const char *format,
                                                             va_list args)
{
    struct error line;
    error_vset(&line, format, args);
    if (getenv("JOURNAL_STREAM"))
        dprintf(STDERR_FILENO, "<%d>%s\n", priority, line.text);
    else
        dprintf(STDERR_FILENO, "rankenvd: %s%s%s\n", node.host, *node.host ? ": " : "", line.text);
}

void log_line(int priority, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(priority, format, args);
    va_end(args);
}

void log_limited(int priority, const char *format, ...)
{
    static int64_t burst_ends_ms;
    static unsigned long lines;
    if (io_now_ms() >= burst_ends_ms) {
        if (lines > BURST_LINES)
            log_line(LOG_NOTICE, "left out %lu lines", lines - BURST_LINES);
        burst_ends_ms = io_now_ms() + BURST_MS;
        lines = 0;
    }
    lines++;
    if (lines > BURST_LINES)
        return;
    va_list args;
    va_start(args, format);
    write_line(priority, format, args);
    va_end(args);
}
