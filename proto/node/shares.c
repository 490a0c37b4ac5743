/* GPUs go first, since a rank's cores, NUMA domain and adapters may all follow from them. */
#include "proto/node/shares.h"

#include <limits.h>
#include <stdlib.h>

#include "proto/node/core_shares.h"
#include "proto/node/gpu_shares.h"
#include "proto/util/program.h"

char *shares_describe_cpus(hwloc_const_bitmap_t cpus, struct arena *arena)
{
    size_t size = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, cpus) + 1;
    char *text = check_oom(arena_alloc(arena, size));
    hwloc_bitmap_list_snprintf(text, size, cpus);
    return text;
}

/* A rank counts as unbound if it has no CPU of the topology, which is then another machine's. */
static void read_cpus(const struct node *node, struct tenant *tenant)
{
    hwloc_const_bitmap_t allowed = hwloc_topology_get_allowed_cpuset(node->topology);
    tenant->cpus = check_oom(hwloc_bitmap_alloc());
    hwloc_bitmap_list_sscanf(tenant->cpus, tenant->rank->cpus);
    hwloc_bitmap_and(tenant->cpus, tenant->cpus,
                     hwloc_topology_get_topology_cpuset(node->topology));
    if (hwloc_bitmap_iszero(tenant->cpus))
        hwloc_bitmap_copy(tenant->cpus, allowed);
    tenant->is_bound =
        !tenant->rank->binds_near_gpus && !hwloc_bitmap_isincluded(allowed, tenant->cpus);
}

/* How far one must go up from a device to have the other below: to a switch, a host bridge, a NUMA
 * domain and so on. */
static unsigned steps_between(hwloc_obj_t device, hwloc_obj_t other)
{
    unsigned steps = 0;
    for (hwloc_obj_t above = device; above; above = above->parent, steps++)
        for (hwloc_obj_t each = other; each; each = each->parent)
            if (each == above)
                return steps;
    return steps;
}

static unsigned distance_to_adapter(const struct node *node, const struct tenant *tenant,
                                    const struct adapter *adapter)
{
    hwloc_obj_t gpu = tenant->gpus.count ? pool_gpu_place(&tenant->gpus.items[0]) : NULL;
    if (gpu)
        return steps_between(gpu, adapter->place);
    return node_distance(node, tenant->cpus, adapter->place);
}

/* Ranks take turns among the adapters that are equally near. */
static void assign_adapters(const struct node *node, const struct adapters *adapters,
                            enum hardware_fact fact, struct tenant *tenants, size_t count,
                            struct arena *arena)
{
    size_t users[NODE_MAX_ADAPTERS] = {0};
    for (struct tenant *tenant = tenants; tenant < tenants + count; tenant++) {
        if (adapters->count == 0) {
            tenant->facts->reasons[fact] = fact == HARDWARE_NIC
                                               ? "its node has no network interface that is up"
                                               : "its node has no active RDMA device";
            continue;
        }
        size_t best = 0;
        unsigned nearest = UINT_MAX;
        for (size_t i = 0; i < adapters->count; i++) {
            unsigned distance = distance_to_adapter(node, tenant, &adapters->items[i]);
            if (distance < nearest || (distance == nearest && users[i] < users[best])) {
                best = i;
                nearest = distance;
            }
        }
        users[best]++;
        tenant->facts->values[fact] = check_oom(arena_strdup(arena, adapters->items[best].name));
    }
}

bool shares_assign(const struct node *node, Place__Rank *ranks, size_t count, struct share *shares,
                   struct arena *arena)
{
    struct tenant *tenants = xcalloc(count, sizeof *tenants);
    bool any_binds = false;
    for (size_t i = 0; i < count; i++) {
        ranks[i].granted_gpus = ranks[0].granted_gpus;
        ranks[i].granted_cpus = ranks[0].granted_cpus;
        shares[i] = (struct share){0};
        tenants[i] = (struct tenant){.rank = &ranks[i], .facts = &shares[i].facts};
        read_cpus(node, &tenants[i]);
        any_binds |= ranks[i].binds_near_gpus;
    }
    gpu_shares_assign(node, tenants, count, arena);
    bool fits = !any_binds || core_shares_bind(node, tenants, count);
    core_shares_count(node, tenants, count, arena);
    assign_adapters(node, &node->interfaces, HARDWARE_NIC, tenants, count, arena);
    assign_adapters(node, &node->rdma_devices, HARDWARE_HCA, tenants, count, arena);
    for (size_t i = 0; i < count; i++) {
        if (ranks[i].binds_near_gpus)
            shares[i].cpus = shares_describe_cpus(tenants[i].cpus, arena);
        hwloc_bitmap_free(tenants[i].cpus);
    }
    free(tenants);
    return fits;
}
