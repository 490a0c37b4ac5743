/* This node's processors, as hwloc sees them. */
#pragma once

#include <hwloc.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/util/arena.h"

/* Loaded at the first call. NULL if hwloc fails. */
hwloc_topology_t topology_get(void);

/* The CPUs that the step may run on, and how many they are. */
hwloc_const_bitmap_t topology_usable(void);
uint32_t topology_usable_cpus(void);
/* Whether every CPU is as near to a device as any other. */
bool topology_is_uniform(void);

/* As "0-3,8". NULL stands for all that are usable. */
char *topology_describe(hwloc_const_bitmap_t cpus, struct arena *arena);
/* For CPU_FREE. */
cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size);
