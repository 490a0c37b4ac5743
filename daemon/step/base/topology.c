/* hwloc is loaded without its slow parts, since a cold launch waits for it. */
#include "daemon/step/base/topology.h"

#include <stdlib.h>

#include "proto/util/program.h"

enum {
    MAX_CPUS = 16384
};

static hwloc_topology_t topology;
static hwloc_bitmap_t usable; /* NULL until loading has been tried */

static void load_topology(void)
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
    /* The x86 component would run on every CPU in turn, to learn what Linux has already said. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc_topology_load(topology) < 0) {
        hwloc_topology_destroy(topology);
        topology = NULL;
        return;
    }
    if (hwloc_get_cpubind(topology, usable, HWLOC_CPUBIND_THREAD) < 0)
        hwloc_bitmap_copy(usable, hwloc_topology_get_allowed_cpuset(topology));
}

hwloc_topology_t topology_get(void)
{
    if (!usable)
        load_topology();
    return topology;
}

hwloc_const_bitmap_t topology_usable(void)
{
    if (!usable)
        load_topology();
    return usable;
}

uint32_t topology_usable_count(void)
{
    /* Every launch asks, and most need no topology, which takes milliseconds to load. */
    cpu_set_t own[MAX_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof own, own) < 0 ? 1 : (uint32_t)CPU_COUNT_S(sizeof own, own);
}

bool topology_is_uniform(void)
{
    if (!topology_get())
        return true;
    return hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE) <= 1 &&
           hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) <= 1;
}

cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size)
{
    /* One more than is needed, so that an empty set, whose last CPU is -1, has a size too. */
    int count = hwloc_bitmap_last(cpus) + 2;
    cpu_set_t *mask = check_oom(CPU_ALLOC(count));
    *size = CPU_ALLOC_SIZE(count);
    CPU_ZERO_S(*size, mask);
    for (int cpu = hwloc_bitmap_first(cpus); cpu >= 0; cpu = hwloc_bitmap_next(cpus, cpu))
        CPU_SET_S(cpu, *size, mask);
    return mask;
}
