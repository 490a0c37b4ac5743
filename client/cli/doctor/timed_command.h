/* Runs commands that may hang, many at once, each with a time limit and with no terminal to ask on.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "client/launchers/command_line.h"
#include "proto/util/env.h"

struct task {
    struct argv command;
    struct env *env;
    const char *input; /* a few KiB at most; may be NULL */

    enum task_end {
        TASK_NOT_TRIED, /* so many before it hung that the rest were given up */
        TASK_EXITED,
        TASK_TIMED_OUT,
    } end;
    int status;           /* as a shell would give it */
    struct buffer output; /* the start of stdout and stderr together */

    pid_t pid;
    int fd;
    int64_t deadline;
};

/* Set the first three fields of each, and zero the rest. */
void tasks_run(struct task *tasks, size_t count, int64_t limit_ms);
bool task_succeeded(const struct task *task);
/* The start of what it printed, as one line; or its status, if it printed nothing. */
void task_summarise(const struct task *task, char *text, size_t size);
/* What `program --version` prints, to be freed. */
char *task_ask_version(const char *program, struct env *env, int64_t limit_ms);
void task_release(struct task *task);
