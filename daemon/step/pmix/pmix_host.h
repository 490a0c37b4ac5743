/* The PMIx server of this step. libpmix allows one in a process, so this module has state of its
 * own. Everything here is called on the step's loop. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Takes milliseconds, so it is done before a job comes. A failure is reported to the first job. */
void pmix_host_start(const char *folder);
/* Lets libpmix remove the files that ranks asked it to. */
void pmix_host_stop(void);

int pmix_host_begin_job(struct job *job, struct error *error);
int pmix_host_add_variables(const struct rank *rank, struct env *env, struct error *error);
void pmix_host_end_job(void);
