/* Grid Engine's qrsh, which runs a command on a host of the current job (-inherit) or as a new job.
 * The wrapper turns the command into
 *
 *     rankenv-exec --qrsh TICKET '' +WORD...
 *
 * with each word escaped. qrsh gives these to the user's shell as one line, except under -noshell,
 * QRSH_WRAPPER or a queue's starter_method. Whether the quotes arrive tells the helper which
 * happened, and it runs the user's words in the same way. */
#pragma once

#include "proto/util/env.h"

#define QRSH_TASK_FLAG "--qrsh"

/* `words` are those after the flag, and at least three. Returns an exit status, if at all. */
int qrsh_task_main(char **words, struct env *env);
