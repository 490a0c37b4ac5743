/* Every rank of the node makes up the same ranks, so their answers agree. */
#include "daemon/place/stand_ins.h"

#include <sys/param.h>

#include "proto/node/gpu_pool.h"
#include "proto/node/shares.h"
#include "proto/util/program.h"

static size_t count_gpus(const struct node *node, const Place__Rank *rank, struct arena *arena)
{
    struct gpu_pool pool;
    struct error none;
    return gpu_pool_read(&pool, node, rank, arena, &none) < 0 ? 0 : pool.count;
}

/* Gives each rank the next equal part of the cores that they all have. */
static void split_cpus(const struct node *node, Place__Rank *ranks, size_t count,
                       struct arena *arena)
{
    hwloc_bitmap_t all = check_oom(hwloc_bitmap_alloc());
    hwloc_bitmap_t part = check_oom(hwloc_bitmap_alloc());
    size_t cores = 0;
    hwloc_bitmap_list_sscanf(all, ranks[0].cpus);
    if (hwloc_bitmap_iszero(all))
        hwloc_bitmap_copy(all, hwloc_topology_get_allowed_cpuset(node->topology));
    for (hwloc_obj_t core = NULL; (core = node_next_core(node, core));)
        cores += hwloc_bitmap_intersects(all, core->cpuset) != 0;
    for (size_t i = 0; i < count; i++) {
        size_t first = i * cores / count;
        size_t end = MAX((i + 1) * cores / count, first + 1);
        size_t position = 0;
        hwloc_bitmap_zero(part);
        for (hwloc_obj_t core = NULL; position < end && (core = node_next_core(node, core));)
            if (hwloc_bitmap_intersects(all, core->cpuset) && position++ >= first)
                hwloc_bitmap_or(part, part, core->cpuset);
        ranks[i].cpus = shares_describe_cpus(part, arena);
    }
    hwloc_bitmap_free(part);
    hwloc_bitmap_free(all);
}

Place__Rank *stand_ins_create(const struct node *node, const Place__Request *request, size_t *count,
                              struct arena *arena)
{
    const Place__Rank *asker = request->rank;
    *count = request->local_size;
    if (*count == 0)
        *count = MAX(count_gpus(node, asker, arena), request->local_rank + 1);
    Place__Rank *ranks = check_oom(arena_alloc(arena, *count * sizeof *ranks));
    for (size_t i = 0; i < *count; i++) {
        ranks[i] = *asker;
        if (asker->has_device_number && asker->device_number == request->local_rank)
            ranks[i].device_number = (uint32_t)i;
        /* Such workers take their GPUs in their parent's order, which nearness must not change. */
        if (request->local_size == 0)
            ranks[i].cpus = "";
    }
    if (request->splits_cpus)
        split_cpus(node, ranks, *count, arena);
    return ranks;
}
