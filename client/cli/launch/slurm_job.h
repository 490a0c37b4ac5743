/* What a native launch must know of the Slurm job that it runs in, so that its ranks get what srun
 * would give them. A returned text is never NULL, and belongs to the environment or the arena. */
#pragma once

#include "proto/hosts/hosts.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/error.h"
#include "proto/wire/message.h"

/* Empty outside a job. */
const char *slurm_job_id(void);
/* As srun's --gpu-bind would be for this job; empty for none. */
const char *slurm_job_gpu_binding(struct arena *arena);
/* How many of each node's GPUs a step asks for, by SLURM_GRES or SLURM_GPUS_PER_NODE; 0 for all. */
uint32_t slurm_job_gpus_per_node(void);
/* How many tasks srun would start with no options; 0 if the job didn't say. */
uint32_t slurm_job_tasks(void);
/* The job's --distribution over nodes, such as "cyclic" or "plane"; empty for none. */
const char *slurm_job_distribution(struct arena *arena);
/* Whether the job has several components, which one step of daemons can't span. */
bool slurm_job_is_heterogeneous(void);

/* If this process is a task of a step, or a rank of a native launch, how many of those there are;
 * else 0. An interactive shell (srun --pty, salloc) stands for the whole job, and gives 0. */
uint32_t slurm_job_enclosing_tasks(void);
/* If one of the hosts is not the job's, says so in `error`, in place of srun's own message. */
void slurm_job_explain_foreign_host(const struct hosts *hosts, struct error *error);

/* What srun would take for --cpus-per-task; 0 if the job didn't say. */
uint32_t slurm_job_cpus_per_task(void);

/* Arranges the daemons' job steps so that each holds all that the job has on its node. It may put
 * the bootstrap's hosts in another order, and removes from `env`, which srun will get, what is
 * meant for the user's steps. The steps are in the arena. Returns 0 or -1. */
int slurm_job_plan_steps(Wire__Bootstrap *bootstrap, struct env *env, struct arena *arena,
                         struct error *error);
/* Whether launches from this process may run in one job step, one after another. */
bool slurm_job_may_share_steps(void);
