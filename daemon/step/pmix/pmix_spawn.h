/* The upcall of PMIx_Spawn, which is behind Open MPI's MPI_Comm_spawn. */
#pragma once

#include <pmix_server.h>

void pmix_spawn_fill(pmix_server_module_t *module);
