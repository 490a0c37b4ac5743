/* A device hangs on the CPUs of its nearest ancestor that is no bridge: a NUMA domain, a socket or
 * the whole machine. */
#include "proto/node/node.h"

hwloc_obj_t node_next_core(const struct node *node, hwloc_obj_t core)
{
    int depth = hwloc_get_type_or_below_depth(node->topology, HWLOC_OBJ_CORE);
    return hwloc_get_next_obj_by_depth(node->topology, depth, core);
}

hwloc_const_bitmap_t node_cpus_near(const struct node *node, hwloc_obj_t place)
{
    if (!place)
        return hwloc_topology_get_topology_cpuset(node->topology);
    return hwloc_get_non_io_ancestor_obj(node->topology, place)->cpuset;
}

uint8_t node_distance(const struct node *node, hwloc_const_bitmap_t cpus, hwloc_obj_t place)
{
    if (hwloc_bitmap_intersects(cpus, node_cpus_near(node, place)))
        return 0;
    hwloc_obj_t socket =
        place ? hwloc_get_ancestor_obj_by_type(node->topology, HWLOC_OBJ_PACKAGE, place) : NULL;
    return socket && hwloc_bitmap_intersects(cpus, socket->cpuset) ? 1 : 2;
}
