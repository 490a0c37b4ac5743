/* One passing line on a terminal that says which nodes a long wait is for. Where standard error is
 * no terminal, nothing is written. */
#pragma once

#include "proto/hosts/hosts.h"

enum {
    PROGRESS_AFTER_MS = 1000
};

/* Shows "waiting for n[2-3] to WHAT". */
void progress_show(const struct hosts *hosts, const char *what);
/* From any thread, before anything else is written. */
void progress_hide(void);
