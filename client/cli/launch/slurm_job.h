/* What a native launch must know of the Slurm job that it runs in, so that its ranks get what srun
 * would give them. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/error.h"
#include "proto/wire/message.h"

/* Empty outside a job. */
const char *slurm_job_id(void);
/* As srun's --gpu-bind would be for this job; empty for none. */
const char *slurm_job_gpu_binding(struct arena *arena);
/* 0 if the job didn't say. */
uint32_t slurm_job_cpus_per_task(void);

/* Arranges the daemons' job steps so that each holds all that the job has on its node. It may put
 * the hosts of `boot` in another order, and takes from `env` what is meant for the user's steps. */
int slurm_job_plan_steps(Wire__Bootstrap *bootstrap, struct env *env, struct arena *arena,
                         struct error *error);
