/* The user's terminal, while a rank has it. */
#pragma once

#include <stdbool.h>

#include "proto/step/message.h"

/* Whether our input, output and errors are a terminal, and we are in its foreground. */
bool terminal_is_ours(void);
/* False if our output is no terminal. */
bool terminal_size(Step__Size *size);
/* Passes every key on as it is, Ctrl-C too, until terminal_restore. Either may be called twice.
 * `adds_returns` is for lines that come by no terminal of their own. */
void terminal_make_raw(bool adds_returns);
void terminal_restore(void);
