/* An MPI launcher starts its daemons as one Slurm task on each node. In a job that asked for GPUs
 * for each task, a daemon would get one task's, and so would all the ranks that it starts. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

/* Makes the daemons' srun ask for the GPUs of all the tasks on a node, if the ticket's maps are to
 * share them out. `env` is that srun's. Returns -1 if the nodes have different numbers of tasks. */
int daemon_gpus_request(struct env *env, const char *ticket, struct error *error);
