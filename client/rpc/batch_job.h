/* Identifies the batch job and the job step that a process is in, by the schedulers' variables. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/process.h"

/* `job` and `step` are hashes, which are the same on every node of the job, and 0 outside any. */
struct batch_job {
    bool in_job;
    uint64_t job;  /* an element of an array is a job, and so is a Flux instance */
    uint64_t step; /* a Slurm step, or a job of a Flux instance; equal to `job` outside any */
};

struct batch_job batch_job_identify(const struct env *env);

/* Finds the oldest ancestor of this process that is in the same job and step, which is the job's
 * script or shell. If that is this process itself, under Flux, it gives the parent. Returns false
 * outside any job, or if there is no such process. */
bool batch_job_leader(const struct env *env, struct process *leader);
