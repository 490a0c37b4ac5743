/* Decides which CPUs each of this node's ranks is bound to. */
#pragma once

#include "daemon/step/job/job.h"

struct cpu_map {
    hwloc_topology_t topology; /* NULL if hwloc has failed */
    hwloc_const_bitmap_t usable;
};

/* Sets `cpus` in each rank that is to be bound, but for those that go near their GPUs. Returns -1
 * if hwloc has failed, or if they don't fit and the job may not oversubscribe. */
int binding_assign(struct job *job, const struct cpu_map *map, struct error *error);
