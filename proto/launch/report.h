/* The line in which a new daemon says where it listens, or why it doesn't. It is text, because it
 * shares its way with whatever a login script prints, and with other daemons' lines under srun. */
#pragma once

#include <stdbool.h>

#include "proto/base/buffer.h"

enum {
    REPORT_LONGEST_LINE = 4096
};

struct report {
    const char *host;
    bool failed;
    const char *text; /* the contact, or the cause */
};

/* Appends it with its newline. */
int report_format(const struct report *report, struct buffer *out);
/* Says whether the line, which has lost its newline, holds a report. It is cut up if so. */
bool report_parse(char *line, struct report *report);
