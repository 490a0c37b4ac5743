/* How one of srun's tasks takes its map: in front of its program, and the steps that the task
 * prolog and the SPANK plugin share with that. */
#pragma once

#include "client/launchers/launcher.h"

struct srun_task {
    struct take take;
    struct hook hook;
    const char *nested; /* what srun's wrapper made of the command, if it saw it */
};

/* Learns who the task is, and leaves `env` as it would have been without us. */
int srun_task_begin(struct srun_task *task, struct env *env, struct error *error);
/* The environment that the task must have. `argv` may be NULL. The receipt is left to the caller.
 */
struct env *srun_task_apply(struct srun_task *task, const struct env *env, char *const *argv,
                            struct error *error);
/* Sees to it that the step ends. True if the caller has to show the line that `error` then holds.
 */
bool srun_task_refuse(struct srun_task *task, const struct env *env, struct error *error);

/* Becomes the task. `argv` has the hook's own variables, "--", and the command.
 * Returns only if it must not or can't start, with the exit status. */
int srun_task_main(char **argv, struct env *env);
