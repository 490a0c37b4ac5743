/* Shares this node's hardware out among its ranks, as rankenv-place does under other launchers. */
#pragma once

#include "daemon/step/job/job.h"

/* Sets each rank's `cpus` and `gpus`, and its `hardware` if the maps need it, the rank is bound
 * near its GPUs, or the CLI lists it. Call it after rank_env_prepare. Returns -1 if the ranks can't
 * be bound as they ask. */
int hardware_assign(struct job *job, struct error *error);
