/* Starts this node's ranks. Each gets a session of its own and four descriptors, and dies with the
 * step. Call these only if the node has ranks. They report a failure through job/first_error.h. */
#pragma once

#include "daemon/step/job/job.h"

/* Gives each rank its CPUs and GPUs, and registers the job with the PMIx server. If the job is to
 * be held, it then sends Placed up. */
void rank_start_prepare(struct job *job);
/* Starts one rank after the other, and stops at the first that fails. */
void rank_start_all(struct job *job);
