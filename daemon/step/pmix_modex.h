/* Answers other nodes that ask for the data which a rank of this node has committed. */
#pragma once

#include "daemon/step/job/job.h"

/* libpmix holds the question until the rank commits. */
void pmix_modex_serve(struct job *job, const Step__Routed *question);
/* Gives up on ranks that have ended, since they will commit nothing more. */
void pmix_modex_tick(void);
