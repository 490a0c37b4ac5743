/* The line in which a new daemon says where it listens, or why it doesn't. It is text, because it
 * shares its way with whatever a login script prints, and with other daemons' lines under srun. */
#pragma once

#include <stdbool.h>

#include "proto/util/buffer.h"

enum {
    BOOTSTRAP_REPORT_MAX_LENGTH = 4096
};

struct bootstrap_report {
    const char *host;
    bool failed;
    const char *text; /* the contact, or the cause */
};

/* Appends it with its newline. */
int bootstrap_report_format(const struct bootstrap_report *report, struct buffer *out);
/* Says whether the line, which has lost its newline, holds a report. It is cut up if so. */
bool bootstrap_report_parse(char *line, struct bootstrap_report *report);
