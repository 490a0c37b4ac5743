/* What libpmix asks of its host. It asks on a thread of its own, where nothing may block, so each
 * upcall is copied into a request, for the step's loop. What has no upcall here (spawn, groups,
 * queries, allocation) libpmix itself answers with an error. */
#pragma once

#include <pmix_server.h>

#include "daemon/step/job/job.h"

pmix_server_module_t *pmix_upcalls_module(void);
/* Before the job's first rank starts, and with NULL after its last has ended. */
void pmix_upcalls_serve(struct job *job);
