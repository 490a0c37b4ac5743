/* How one of srun's tasks gets its map. There are three hooks, of which one runs for a task:
 *
 * - rankenv-exec in front of the program, where the shim could put it there.
 * - The task prolog, which Slurm runs just before the task. Slurm reads its output as
 *   "export NAME=VALUE", "unset NAME" and "print TEXT" lines, and drops its stderr.
 * - The SPANK plugin, whose helper uses srun_task_begin and srun_task_fail. */
#pragma once

#include <sys/resource.h>

#include "client/launchers/start.h"

struct srun_task {
    struct injection injection;
    struct start start;
    uint64_t limits[RLIMIT_NLIMITS]; /* storage for `start.limits` */
};

/* Fills in the task's facts and ticket, and leaves `env` as it would have been without rankenv.
 * Returns 0, or -1. */
int srun_task_begin(struct srun_task *task, struct env *env, struct error *error);
/* start_list_changes, for a hook that runs before Slurm has finished setting the task up. */
int srun_task_list_changes(struct srun_task *task, const struct env *env,
                           struct change_list *changes, struct error *error);
/* Reports the failure. Unless a rankenv run is watching, which then does both, it shows the error
 * on stderr and ends the step. Returns the exit status, if the step's end doesn't kill us first. */
int srun_task_fail(struct srun_task *task, const struct env *env, struct error *error);

/* The hook in front of the program. `words` are the hook's own variables, "--", and the command.
 * Returns only if the task must not or can't start, with the exit status. */
int srun_task_main(char **words, struct env *env);
/* The task prolog. Returns the exit status; Slurm starts no task whose prolog has failed. */
int srun_prolog_main(const struct env *given);
