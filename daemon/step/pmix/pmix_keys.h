/* What ranks can read of their job, of other jobs and of each other with PMIx_Get. rankenv(1) lists
 * it. Both functions fill a list for PMIx_server_register_nspace. */
#pragma once

#include "daemon/step/job/job.h"
#include "daemon/step/pmix/pmix_info.h"

/* The job must have ranks here. */
void pmix_keys_describe_own(struct buffer *list, const struct job *job, const char *step_folder);
void pmix_keys_describe_other(struct buffer *list, const Step__Job *spec);
