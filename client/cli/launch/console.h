/* The user's terminal during a native launch: raw mode while a rank has the keyboard, and a
 * progress line during a long wait. Where there is no terminal, nothing is changed or written. */
#pragma once

#include <stdbool.h>

#include "proto/hosts/hosts.h"
#include "proto/step/message.h"

enum {
    CONSOLE_PROGRESS_AFTER_MS = 1000 /* a shorter wait isn't worth a progress line */
};

/* Whether our input, output and errors are all a terminal, and we are in its foreground. */
bool console_is_ours(void);
/* Whether our input is a terminal that another process group has, so that we can't read it. */
bool console_in_background(void);
/* Returns false if our output is not a terminal. */
bool console_get_size(Step__Size *size);

/* Passes every key on as it is, Ctrl-C too, until console_restore. Either may be called twice.
 * With `adds_returns` the terminal still turns "\n" into "\r\n", for the output of ranks that have
 * no terminal of their own to do that. */
void console_make_raw(bool adds_returns);
void console_restore(void);

/* Shows "waiting for n[2-3] to WHAT" on standard error, in place of the last such line. */
void console_show_progress(const struct hosts *hosts, const char *what);
/* Erases that line. Call it before anything else is written; any thread may. */
void console_hide_progress(void);
