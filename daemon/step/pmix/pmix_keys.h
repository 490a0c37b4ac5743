/* What ranks can read of their job and of each other with PMIx_Get. rankenv(1) lists it. */
#pragma once

#include <pmix_common.h>

#include "daemon/step/job/job.h"

/* Returns the name that PMIx knows a rank by. */
pmix_proc_t pmix_keys_proc_of(const struct rank *rank);

/* Returns an array of pmix_info_t for PMIx_server_register_nspace, which the caller releases. The
 * job must have ranks here. `own_name` is what the server calls this node. */
pmix_data_array_t pmix_keys_create(const struct job *job, const char *step_folder,
                                   const char *own_name);
void pmix_keys_release(pmix_data_array_t *keys);
