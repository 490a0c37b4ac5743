/* The step's PMIx server, which is libpmix with the step as its host. libpmix allows one server in
 * a process, so this module has static state. Call everything here on the step's loop. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* It takes milliseconds, so it is done before a job comes. A failure is reported to the first job.
 * `folder` is borrowed for good. It removes the PMIX_* variables from the step's environment. */
void pmix_host_start(const char *folder);
/* Call it before the step exits, so that libpmix removes the files that ranks asked it to. */
void pmix_host_stop(void);

/* Registers the job and this node's ranks, of which there must be some. Returns 0 or -1. */
int pmix_host_begin_job(struct job *job, struct error *error);
/* Sets the variables by which the rank finds the server. Returns 0 or -1. */
int pmix_host_add_variables(const struct rank *rank, struct env *env, struct error *error);
/* Does nothing if no job was begun. */
void pmix_host_end_job(void);

/* Answers another node's request for the data that one of our ranks has committed, which PMIx calls
 * a direct modex. The answer waits until the rank commits, or has ended. */
void pmix_host_serve_modex(struct job *job, const Step__Routed *request);
/* Answers NOT_FOUND for ranks that have ended, since they will commit nothing more. */
void pmix_host_tick(void);
