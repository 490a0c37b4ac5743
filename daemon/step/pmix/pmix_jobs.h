/* Tells the PMIx server of jobs: its own, and those that its ranks have met. Call these on the
 * loop. They block until libpmix's thread has done the work. */
#pragma once

#include "daemon/step/job/job.h"

/* Registers the job and this node's ranks, of which there must be some. Returns 0 or -1. */
int pmix_jobs_add_own(const struct job *job, const char *step_folder, struct error *error);
/* Registers those of the answer's jobs that are new to the server. */
void pmix_jobs_add_others(const Step__Answer *answer);
/* The server's collectives then no longer wait for this rank. */
void pmix_jobs_remove_rank(const struct rank *rank);
/* Has libpmix remove the files that the ranks asked it to. */
void pmix_jobs_remove_own(const struct job *job);
