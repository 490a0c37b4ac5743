/* This node's processors, as hwloc sees them, and which of them a rank is bound to. */
#pragma once

#include <hwloc.h>
#include <sched.h>

#include "proto/launch/message.h"

/* Loaded at the first call. NULL if hwloc fails. */
hwloc_topology_t topology_get(void);

/* Ranks take `width` of the job's kind of unit each, in order, among those that the step may use,
 * and start over when there are too few. NULL if the job is unbound. The caller frees it. */
hwloc_bitmap_t topology_place(const Step__Job *spec, uint32_t local_rank);
/* For CPU_FREE. */
cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size);

uint32_t topology_usable_cpus(void);
