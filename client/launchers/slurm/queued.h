/* The maps of a job that sbatch has queued. They are copied to a file in the user's home folder,
 * and the job publishes them anew each time that it starts. A second file beside it names the job,
 * so that both can be deleted once Slurm has forgotten that job.
 *
 * Functions that return int return 0, or -1 with `error` set. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "client/inject/map_stack.h"
#include "client/launchers/slurm/variables.h"

/* In place of a ticket meanwhile, so that no rank starts if the maps were never published. */
#define QUEUED_TICKET "queued-by-sbatch"
/* What is put at the front of a list for --export, so that the job gets those two and the shim. */
#define QUEUED_EXPORTS QUEUED_VARIABLE ",RANKENV_TICKET,RANKENV_NESTED,LD_AUDIT"

/* Stores all but the site's rules, and leaves the new file's name in `path`. It may change the
 * stack's maps. */
int queued_store(struct map_stack *stack, const struct env *env, char path[PATH_MAX],
                 struct error *error);
/* Records which job the file at `path` belongs to. `cluster` is NULL for this cluster. */
void queued_record_job(const char *path, const char *cluster, const char *job);

/* In the job: publishes the maps until the process `script` ends, gives `env` the rules that are
 * the same for all ranks, and turns the hooks on in it. */
int queued_resume(struct env *env, pid_t script, struct error *error);

/* Deletes the files of jobs that are gone. Unless `now`, it asks Slurm once a minute at most. */
void queued_reap(const struct env *env, bool now);
