#include "daemon/step/topology.h"

#include <stdlib.h>

#include "proto/base/program.h"

static hwloc_topology_t topology;
static hwloc_bitmap_t usable;

static void load(void)
{
    /* The plugins load OpenCL, X and libxml2, which takes longer than a whole launch. hwloc's own
     * Linux code still finds the network cards, by which MPI libraries choose the nearest. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    usable = must(hwloc_bitmap_alloc());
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

static hwloc_obj_t next_unit(int depth, hwloc_obj_t unit)
{
    while ((unit = hwloc_get_next_obj_by_depth(topology, depth, unit)))
        if (hwloc_bitmap_intersects(unit->cpuset, usable))
            break;
    return unit;
}

hwloc_bitmap_t topology_place(const Step__Job *spec, uint32_t local_rank)
{
    static const hwloc_obj_type_t types[] = {
        [STEP__BINDING__BIND_THREAD] = HWLOC_OBJ_PU,
        [STEP__BINDING__BIND_CORE] = HWLOC_OBJ_CORE,
        [STEP__BINDING__BIND_NUMA] = HWLOC_OBJ_NUMANODE,
        [STEP__BINDING__BIND_SOCKET] = HWLOC_OBJ_PACKAGE,
    };
    if (spec->binding == STEP__BINDING__BIND_NONE || !topology_get())
        return NULL;
    int depth = spec->binding == STEP__BINDING__BIND_CORE
                    ? hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE)
                    : hwloc_get_type_or_above_depth(topology, types[spec->binding]);
    uint64_t units = 0;
    for (hwloc_obj_t unit = NULL; (unit = next_unit(depth, unit));)
        units++;

    hwloc_bitmap_t cpus = must(hwloc_bitmap_alloc());
    uint64_t first = units ? (uint64_t)local_rank * spec->binding_width % units : 0;
    uint64_t index = 0;
    for (hwloc_obj_t unit = NULL; units && (unit = next_unit(depth, unit)); index++)
        if ((index + units - first) % units < spec->binding_width)
            hwloc_bitmap_or(cpus, cpus, unit->cpuset);
    hwloc_bitmap_and(cpus, cpus, usable);
    return cpus;
}

cpu_set_t *topology_to_mask(hwloc_const_bitmap_t cpus, size_t *size)
{
    int count = hwloc_bitmap_last(cpus) + 2;
    cpu_set_t *mask = must(CPU_ALLOC(count));
    *size = CPU_ALLOC_SIZE(count);
    CPU_ZERO_S(*size, mask);
    for (int cpu = -1; (cpu = hwloc_bitmap_next(cpus, cpu)) >= 0;)
        CPU_SET_S(cpu, *size, mask);
    return mask;
}
