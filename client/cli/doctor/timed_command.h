/* Runs commands that may hang, many at once, each with a time limit. They have no terminal, so none
 * can ask for a password. Whatever a command leaves running in its process group is killed. */
#pragma once

#include <stdint.h>

#include "proto/util/argv.h"
#include "proto/util/env.h"

enum timed_command_end {
    TIMED_COMMAND_NOT_TRIED, /* too many before it hung, or doctor was interrupted */
    TIMED_COMMAND_EXITED,
    TIMED_COMMAND_TIMED_OUT, /* or was cut short by an interrupt */
};

/* Set the first three fields, and zero the rest. */
struct timed_command {
    struct argv argv;  /* owned; the program is looked for in the PATH of `env` */
    struct env *env;   /* borrowed */
    const char *input; /* borrowed; may be NULL */

    enum timed_command_end end;
    int status;           /* as a shell would give it */
    struct buffer output; /* the start of stdout and stderr together */
};

/* Returns when each has ended or been given up. One that can't start counts as having exited, with
 * the reason as its output. */
void timed_command_run_all(struct timed_command *commands, size_t count, int64_t limit_ms);
bool timed_command_succeeded(const struct timed_command *command);
/* Writes the start of its output as one line, or its status if it printed nothing. */
void timed_command_summarise(const struct timed_command *command, char *text, size_t size);
void timed_command_release(struct timed_command *command);

/* Returns a summary of what `program --version` prints, for the caller to free. */
char *timed_command_ask_version(const char *program, struct env *env, int64_t limit_ms);
