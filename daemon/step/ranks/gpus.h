/* Shares out the GPUs of a Slurm step among this node's ranks, as srun's --gpu-bind would. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Sets `gpus` in each rank. In `env`, CUDA_VISIBLE_DEVICES and its like list all the GPUs that the
 * step holds. Returns -1 if the job's binding can't be met. */
int gpus_assign(struct job *job, const struct env *env, struct error *error);
/* Cuts each of those lists in `env` down to the rank's share. */
void gpus_narrow(const struct rank *rank, struct env *env);
/* Returns the first of those lists that is set, or NULL. */
const char *gpus_visible(const struct env *env);
