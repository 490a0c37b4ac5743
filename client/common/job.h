/* The batch job and the job step that a process is in, as the schedulers' variables name them. */
#pragma once

#include "proto/base/env.h"
#include "proto/base/process.h"

/* Hashes, the same on every node of the job. */
struct job_id {
    bool in_job;
    uint64_t job;  /* an element of an array is a job, and so is a Flux instance */
    uint64_t step; /* a Slurm step, or a job of a Flux instance; equal to `job` outside any */
};

struct job_id job_identify(const struct env *env);

/* The oldest ancestor that is in the same job and step, which is its script or shell. False outside
 * any job. */
bool job_leader(const struct env *env, struct process *leader);
