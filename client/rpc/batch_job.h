/* The batch job and the job step that a process is in, as the schedulers' variables name them. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/process.h"

/* Hashes, the same on every node of the job. */
struct batch_job {
    bool in_job;
    uint64_t job;  /* an element of an array is a job, and so is a Flux instance */
    uint64_t step; /* a Slurm step, or a job of a Flux instance; equal to `job` outside any */
};

struct batch_job batch_job_identify(const struct env *env);

/* The oldest ancestor that is in the same job and step, which is its script or shell. False outside
 * any job. */
bool batch_job_leader(const struct env *env, struct process *leader);
