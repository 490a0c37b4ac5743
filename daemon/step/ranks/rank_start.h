/* Starts this node's ranks, one after the other, and stops at the first that fails. */
#pragma once

#include "daemon/step/job/job.h"

/* Gives each its CPUs and GPUs, and reports that if the job holds. A failure is blamed. */
void start_prepare(struct job *job);
void start_ranks(struct job *job);
