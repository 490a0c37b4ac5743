/* How one of srun's tasks takes its map: in front of its program, and the steps that the task
 * prolog and the SPANK plugin share with that. */
#pragma once

#include "client/launchers/launcher.h"

struct srun_task {
    struct injection injection;
    const char *ticket;
};

/* Learns who the task is, and leaves `env` as it would have been without us. */
int srun_task_begin(struct srun_task *task, struct env *env, struct error *error);
/* The environment that the task must have. `argv` may be NULL. The receipt is left to the caller.
 */
struct env *srun_task_apply(struct srun_task *task, const struct env *env, char *const *argv,
                            struct error *error);
/* Reports the failure. False if a rankenv run has heard of it, which shows it and ends the step.
 * Else both are left to the caller, and `error` holds the line to show. */
bool srun_task_refuse(struct srun_task *task, struct error *error);
/* Has the step ended, or MPI peers would wait for ever, and waits to be killed with it. It returns
 * if there is no need or no way. */
void srun_task_end_step(const struct srun_task *task, const struct env *env);
/* All of that, with the line on stderr. Returns the exit status, unless the step's end kills it. */
int srun_task_fail(struct srun_task *task, const struct env *env, struct error *error);

/* Becomes the task. `argv` has the hook's own variables, "--", and the command.
 * Returns only if it must not or can't start, with the exit status. */
int srun_task_main(char **argv, struct env *env);

/* The task prolog. Returns the exit status. */
int prolog_main(const struct env *given);
