/* The line in which a new daemon says where it listens, or why it doesn't. It is text, because it
 * shares a stream with whatever a login script prints, and with other daemons' lines under srun. */
#pragma once

#include <stdbool.h>

#include "proto/util/buffer.h"

enum {
    BOOTSTRAP_REPORT_MAX_LENGTH = 4096
};

struct bootstrap_report {
    const char *host; /* "-" for a failure that is no single host's */
    bool failed;
    const char *text; /* the contact, or the cause */
};

/* Appends it with its newline. Returns 0, or -1 when memory runs out. */
int bootstrap_report_format(const struct bootstrap_report *report, struct buffer *out);
/* Returns whether the line, which has no newline, contains a report. If so, the line is cut up and
 * the report points into it. */
bool bootstrap_report_parse(char *line, struct bootstrap_report *report);
