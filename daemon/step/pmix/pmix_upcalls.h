/* What libpmix asks of its host on behalf of the ranks: fences, other ranks' data, published names,
 * aborts and logs. What has no upcall here (spawn, groups, queries, allocation) libpmix itself
 * answers with an error. */
#pragma once

#include <pmix_server.h>

#include "daemon/step/job/job.h"

/* Returns a static table, for PMIx_server_init. */
pmix_server_module_t *pmix_upcalls_module(void);
/* Call it before the job's first rank starts, and with NULL after its last has ended. */
void pmix_upcalls_set_job(struct job *job);
