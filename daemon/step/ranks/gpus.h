/* Shares out the GPUs of a Slurm step among this node's ranks, as srun's --gpu-bind would. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Sets `gpus` in each rank. `env` has the lists of all that the node holds. */
int gpus_assign(struct job *job, const struct env *env, struct error *error);
/* Cuts each list in `env` down to the rank's share. */
void gpus_narrow(const struct rank *rank, struct env *env);
/* The first of the lists, or NULL. */
const char *gpus_visible(const struct env *env);
