/* One of a node's ranks, while the hardware is being shared out among them. */
#pragma once

#include "proto/map/facts.h"
#include "proto/node/gpu_pool.h"

struct tenant {
    const Place__Rank *rank;
    hwloc_bitmap_t cpus; /* those that it may run on; never empty */
    bool is_bound;       /* to fewer than the job has */
    struct gpu_pool pool;
    struct gpu_pool gpus; /* its share of that, which is empty if it gets none */
    struct hardware_facts *facts;
};
