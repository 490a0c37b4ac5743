/* What Slurm, its plugins and the site's task prolog do to the environment of a job step. The
 * daemons' srun is given a note of the environment that it starts with, and each node compares its
 * own with that. The note has no value in it, only hashes. */
#pragma once

#include "proto/util/env.h"

/* Adds the note to the environment that it describes. */
void slurm_changes_note(struct env *for_srun);
/* Whether `own` is that of a step whose srun had a note. */
bool slurm_changes_are_known(const struct env *own);
/* Makes the same changes to `env` as Slurm has made to `own`, for the names that are `wanted`. */
void slurm_changes_repeat(const struct env *own, struct env *env, bool (*wanted)(const char *name));
