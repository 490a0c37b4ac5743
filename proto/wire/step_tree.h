/* What the caches of a Slurm step agree on to form a tree (daemon/net/cache_tree.h). */
#pragma once

#include <stdint.h>
#include <sys/param.h>

/* A rank passes these on to the cache that it starts. */
#define STEP_TREE_VARIABLES                                                                        \
    "SLURM_STEP_NODELIST", "SLURMD_NODENAME", "RANKENV_FANOUT", "RANKENV_PORTS"

enum {
    STEP_TREE_DEFAULT_FANOUT = 32,
    STEP_TREE_POLL_MS = 5,
};

/* How long a cache waits for its parent or its children to start. It grows with the step, as both
 * the spread of the nodes' starts and the cost of doing without the tree do. */
static inline int64_t step_tree_patience_ms(size_t nodes)
{
    return MIN(250 + 5 * (int64_t)nodes, 1500);
}

/* Before the next dial of a parent that hasn't started. Each dial is also a name lookup. */
static inline int64_t step_tree_redial_ms(int64_t waited_ms)
{
    return MIN(STEP_TREE_POLL_MS + waited_ms / 2, 80);
}
