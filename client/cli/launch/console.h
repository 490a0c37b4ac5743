/* The user's terminal, while a rank has it. */
#pragma once

#include <stdbool.h>

#include "proto/hosts/hosts.h"
#include "proto/step/message.h"

/* Whether our input, output and errors are a terminal, and we are in its foreground. */
bool terminal_is_ours(void);
/* False if our output is no terminal. */
bool terminal_size(Step__Size *size);
/* Passes every key on as it is, Ctrl-C too, until terminal_restore. Either may be called twice.
 * `adds_returns` is for lines that come by no terminal of their own. */
void terminal_make_raw(bool adds_returns);
void terminal_restore(void);
/* One passing line on a terminal that says which nodes a long wait is for. Where standard error is
 * no terminal, nothing is written. */

enum {
    PROGRESS_AFTER_MS = 1000
};

/* Shows "waiting for n[2-3] to WHAT". */
void progress_show(const struct hosts *hosts, const char *what);
/* From any thread, before anything else is written. */
void progress_hide(void);
