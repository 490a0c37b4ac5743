#include "daemon/step/base/topology.h"

#include <stdlib.h>

#include "proto/util/program.h"

static hwloc_topology_t topology;
static hwloc_bitmap_t usable;

static void load(void)
{
    /* The plugins load OpenCL, X and libxml2, which takes longer than a whole launch. hwloc's own
     * Linux code still finds the network cards, by which MPI libraries choose the nearest. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    usable = check_oom(hwloc_bitmap_alloc());
    if (hwloc_topology_init(&topology) < 0) {
        topology = NULL;
        return;
    }
#if HWLOC_API_VERSION >= 0x20100
    /* It would run on every CPU in turn, to learn what Linux has already said. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc_topology_load(topology) < 0) {
        hwloc_topology_destroy(topology);
        topology = NULL;
    } else if (hwloc_get_cpubind(topology, usable, HWLOC_CPUBIND_THREAD) < 0) {
        hwloc_bitmap_copy(usable, hwloc_topology_get_allowed_cpuset(topology));
    }
}

hwloc_topology_t topology_get(void)
{
    if (!usable)
        load();
    return topology;
}

uint32_t topology_usable_cpus(void)
{
    int count = topology_get() ? hwloc_bitmap_weight(usable) : 0;
    return count > 0 ? (uint32_t)count : 1;
}

hwloc_const_bitmap_t topology_usable(void)
{
    topology_get();
    return usable;
}

bool topology_is_uniform(void)
{
    return !topology_get() || (hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE) <= 1 &&
                               hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) <= 1);
}

char *topology_describe(hwloc_const_bitmap_t cpus, struct arena *arena)
{
    hwloc_const_bitmap_t shown = cpus ? cpus : topology_usable();
    size_t size = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, shown) + 1;
    char *text = check_oom(arena_alloc(arena, size));
    hwloc_bitmap_list_snprintf(text, size, shown);
    return text;
}

cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size)
{
    int count = hwloc_bitmap_last(cpus) + 2;
    cpu_set_t *mask = check_oom(CPU_ALLOC(count));
    *size = CPU_ALLOC_SIZE(count);
    CPU_ZERO_S(*size, mask);
    for (int cpu = -1; (cpu = hwloc_bitmap_next(cpus, cpu)) >= 0;)
        CPU_SET_S(cpu, *size, mask);
    return mask;
}
