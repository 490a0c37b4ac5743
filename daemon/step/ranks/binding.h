/* Decides which CPUs each of this node's ranks is bound to. */
#pragma once

#include "daemon/step/job/job.h"

/* Sets `cpus` in each rank that is to be bound. Returns -1 if hwloc has failed, or if they don't
 * fit and the job may not oversubscribe. */
int binding_assign(struct job *job, struct error *error);
