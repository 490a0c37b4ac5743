/* Reads and widens a Slurm job's request for GPUs, which its steps inherit through variables. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

/* The number at the end of the first item, as in "2", "a100:2" or "gres/gpu=2,cpu=4". 0 for NULL.
 */
unsigned long gpu_request_count(const char *request);
/* The job's --gpus-per-task, or 0. */
unsigned long gpu_request_per_task(const struct env *env);

/* An MPI launcher starts its daemons as one task on each node, so all ranks there would have one
 * task's GPUs. If the ticket's maps share GPUs out, this changes the launcher's environment to ask
 * for those of all the node's tasks. Returns -1 if the nodes have different numbers of tasks. */
int gpu_request_for_daemons(struct env *env, const char *ticket, struct error *error);
