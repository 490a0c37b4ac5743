/* What a step does so that its ranks find Slurm as they would under srun. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Set SLURM_NTASKS and the rest to describe this launch: what the node's ranks share, and then each
 * one's own. Outside a Slurm job they do nothing. */
void slurm_describe_launch(const struct job *job, struct env *env);
void slurm_describe_rank(const struct rank *rank, struct env *env);

/* Asks the controller, and may block for some seconds. */
bool slurm_is_suspended(const char *job_id);
