/* The batch job that a process is in. */
#pragma once

#include "proto/base/env.h"
#include "proto/base/process.h"

/* The job's number, or 0 outside any. Each job has private daemons of its own, because a scheduler
 * may end all of a job's processes with it. */
uint32_t job_scope(const struct env *env);

/* The oldest ancestor that is in the job, which is its script or shell. False outside any. */
bool job_leader(const struct env *env, struct process *leader);
