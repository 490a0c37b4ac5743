/* The step's PMIx server, which is libpmix with the step as its host. The step itself listens for
 * the ranks, and starts the server when the first connects, so a job that never calls PMIx pays
 * nothing for it. A step that has started one is spent. Call everything here on the step's loop. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Opens the port. A failure is reported to the first job. `folder` is borrowed for good. */
void pmix_host_open(const char *folder);
/* Call it before the step exits, so that libpmix removes the files that ranks asked it to. */
void pmix_host_stop(void);

/* The job must have ranks on this node. Returns 0 or -1. */
int pmix_host_begin_job(struct job *job, struct error *error);
/* Sets the variables by which the job's ranks find the server, but for PMIX_RANK. */
void pmix_host_add_variables(const struct job *job, struct env *env);
/* Does nothing if no job was begun. */
void pmix_host_end_job(void);

/* Answers another node's request for the data that one of our ranks has committed, which PMIx calls
 * a direct modex. The answer waits until the rank commits, or has ended. */
void pmix_host_serve_modex(struct job *job, const Step__Routed *request);
/* Gives an event to this node's ranks, now or when they have connected. */
void pmix_host_deliver_event(const Step__Event *event);
/* For a rank of this node that has failed, in a job that keeps going. */
void pmix_host_forget_rank(const struct rank *rank);
/* Answers NOT_FOUND for ranks that have ended, since they will commit nothing more. */
void pmix_host_tick(void);
