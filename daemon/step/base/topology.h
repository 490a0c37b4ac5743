/* This node's processors, as hwloc sees them. They are loaded at the first call, and kept for the
 * life of the process. */
#pragma once

#include <hwloc.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Returns NULL if hwloc fails. */
hwloc_topology_t topology_get(void);

/* The CPUs that the step may run on. The set is empty if hwloc fails. */
hwloc_const_bitmap_t topology_usable(void);
/* How many those are, but at least 1. */
uint32_t topology_usable_count(void);
/* Whether every CPU is as near to a device as any other. */
bool topology_is_uniform(void);

/* Returns a mask for sched_setaffinity, which the caller frees with CPU_FREE. */
cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size);
