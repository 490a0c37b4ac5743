/* Cores are dealt out like cards, one to each rank in turn, and then sorted so that a rank's lie
 * side by side and share their caches. */
#include "proto/node/core_shares.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

#define NOBODY SIZE_MAX
#define ROUNDING_SLACK 1e-6

struct core_deal {
    const struct node *node;
    struct tenant *tenants;
    size_t tenant_count;
    hwloc_obj_t *cores; /* those that no rank is bound to already */
    size_t core_count;
    size_t *owner;     /* by core: a tenant's index, or NOBODY */
    uint8_t *distance; /* a row of cores for each tenant; UINT8_MAX for one that it can't have */
};

static bool is_taken(const struct core_deal *deal, hwloc_obj_t core)
{
    for (size_t i = 0; i < deal->tenant_count; i++)
        if (deal->tenants[i].is_bound &&
            hwloc_bitmap_intersects(deal->tenants[i].cpus, core->cpuset))
            return true;
    return false;
}

static uint8_t distance_to_gpus(const struct node *node, const struct tenant *tenant,
                                hwloc_obj_t core)
{
    uint8_t nearest = UINT8_MAX;
    if (!tenant->rank->binds_near_gpus || !hwloc_bitmap_intersects(tenant->cpus, core->cpuset))
        return nearest;
    for (size_t i = 0; i < tenant->gpus.count; i++)
        nearest =
            MIN(nearest, node_distance(node, core->cpuset, pool_gpu_place(&tenant->gpus.items[i])));
    return nearest;
}

static void open_deal(struct core_deal *deal)
{
    size_t most = (size_t)hwloc_get_nbobjs_by_type(deal->node->topology, HWLOC_OBJ_PU);
    deal->cores = xcalloc(most, sizeof(hwloc_obj_t));
    deal->owner = xcalloc(most, sizeof *deal->owner);
    deal->distance = xcalloc(most * deal->tenant_count, sizeof *deal->distance);
    for (hwloc_obj_t core = NULL; (core = node_next_core(deal->node, core));) {
        if (is_taken(deal, core))
            continue;
        deal->owner[deal->core_count] = NOBODY;
        deal->cores[deal->core_count++] = core;
    }
    for (size_t i = 0; i < deal->tenant_count; i++)
        for (size_t core = 0; core < deal->core_count; core++)
            deal->distance[i * deal->core_count + core] =
                distance_to_gpus(deal->node, &deal->tenants[i], deal->cores[core]);
}

/* Gives the tenant the nearest free core, and returns whether there was one. Unless it `must` have
 * one, it takes none that is further away than the nearest of all. */
static bool deal_core(struct core_deal *deal, size_t tenant, bool must)
{
    const uint8_t *distance = deal->distance + tenant * deal->core_count;
    uint8_t nearest = UINT8_MAX;
    size_t best = NOBODY;
    for (size_t core = 0; core < deal->core_count; core++) {
        nearest = MIN(nearest, distance[core]);
        if (deal->owner[core] == NOBODY && (best == NOBODY || distance[core] < distance[best]))
            best = core;
    }
    if (best == NOBODY || distance[best] == UINT8_MAX || (!must && distance[best] > nearest))
        return false;
    deal->owner[best] = tenant;
    return true;
}

/* Returns false if some tenant gets fewer cores than it must have. */
static bool deal_all_cores(struct core_deal *deal)
{
    bool fits = true;
    bool dealt = true;
    for (uint32_t round = 0; dealt; round++) {
        dealt = false;
        for (size_t i = 0; i < deal->tenant_count; i++) {
            const Place__Rank *rank = deal->tenants[i].rank;
            if (!rank->binds_near_gpus || (rank->binding_width && round >= rank->binding_width))
                continue;
            bool must = round == 0 || rank->binding_width > 0;
            bool got = deal_core(deal, i, must);
            dealt |= got;
            fits &= got || !must;
        }
    }
    return fits;
}

static bool are_equally_near(const struct core_deal *deal, size_t one, size_t other)
{
    for (size_t i = 0; i < deal->tenant_count; i++)
        if (deal->distance[i * deal->core_count + one] !=
            deal->distance[i * deal->core_count + other])
            return false;
    return true;
}

static int compare_owners(const void *left, const void *right)
{
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    return (a > b) - (a < b);
}

static void sort_owners(struct core_deal *deal)
{
    for (size_t first = 0, end = 0; first < deal->core_count; first = end) {
        while (end < deal->core_count && are_equally_near(deal, first, end))
            end++;
        qsort(deal->owner + first, end - first, sizeof *deal->owner, compare_owners);
    }
}

/* A tenant that got no core runs on all those near its first GPU, or stays as it is. */
static void bind_to_own_cores(const struct core_deal *deal, size_t index)
{
    struct tenant *tenant = &deal->tenants[index];
    hwloc_bitmap_t own = check_oom(hwloc_bitmap_alloc());
    for (size_t core = 0; core < deal->core_count; core++)
        if (deal->owner[core] == index)
            hwloc_bitmap_or(own, own, deal->cores[core]->cpuset);
    if (hwloc_bitmap_iszero(own) && tenant->gpus.count)
        hwloc_bitmap_copy(own, node_cpus_near(deal->node, pool_gpu_place(tenant->gpus.items)));
    if (hwloc_bitmap_intersects(own, tenant->cpus))
        hwloc_bitmap_and(tenant->cpus, tenant->cpus, own);
    tenant->is_bound = true;
    hwloc_bitmap_free(own);
}

bool core_shares_bind(const struct node *node, struct tenant *tenants, size_t count)
{
    struct core_deal deal = {.node = node, .tenants = tenants, .tenant_count = count};
    open_deal(&deal);
    bool fits = deal_all_cores(&deal);
    sort_owners(&deal);
    for (size_t i = 0; i < count; i++)
        if (tenants[i].rank->binds_near_gpus)
            bind_to_own_cores(&deal, i);
    free(deal.cores);
    free(deal.owner);
    free(deal.distance);
    return fits;
}

/* A core that several ranks may run on counts as that fraction of one for each. */
static void count_cores(const struct node *node, struct tenant *tenants, size_t count,
                        struct arena *arena)
{
    double *cores = xcalloc(count, sizeof *cores);
    bool *shares = xcalloc(count, sizeof *shares);
    for (hwloc_obj_t core = NULL; (core = node_next_core(node, core));) {
        size_t users = 0;
        for (size_t i = 0; i < count; i++)
            users += hwloc_bitmap_intersects(tenants[i].cpus, core->cpuset) != 0;
        for (size_t i = 0; users > 0 && i < count; i++) {
            if (!hwloc_bitmap_intersects(tenants[i].cpus, core->cpuset))
                continue;
            cores[i] += 1 / (double)users;
            shares[i] |= users > 1;
        }
    }
    for (size_t i = 0; i < count; i++) {
        char text[24];
        size_t whole = (size_t)(cores[i] + ROUNDING_SLACK);
        /* Nothing but these limits keeps such a rank off the cores of others, since Slurm needn't
         * confine a job to the CPUs that it has granted. */
        const uint32_t limits[] = {tenants[i].rank->core_limit, tenants[i].rank->granted_cpus};
        for (size_t j = 0; j < COUNT_OF(limits) && (shares[i] || count == 1); j++)
            if (limits[j])
                whole = MIN(whole, limits[j] / count);
        snprintf(text, sizeof text, "%zu", MAX(whole, 1));
        tenants[i].facts->values[HARDWARE_CPUS] = check_oom(arena_strdup(arena, text));
    }
    free(shares);
    free(cores);
}

/* Memory with no CPUs of its own, such as a GPU's, is a domain too. hwloc lists it after the
 * ordinary memory of the same CPUs, so only the first domain of each CPU counts. */
static const char *list_domains(const struct node *node, hwloc_const_bitmap_t cpus,
                                struct arena *arena)
{
    struct buffer text = {0};
    hwloc_bitmap_t left = check_oom(hwloc_bitmap_dup(cpus));
    hwloc_obj_t domain = NULL;
    while ((domain = hwloc_get_next_obj_by_type(node->topology, HWLOC_OBJ_NUMANODE, domain))) {
        if (!hwloc_bitmap_intersects(domain->cpuset, left))
            continue;
        buffer_format(&text, "%s%u", text.size ? "," : "", domain->os_index);
        hwloc_bitmap_andnot(left, left, domain->cpuset);
    }
    const char *kept = text.size ? check_oom(arena_strdup(arena, xbuffer_text(&text))) : NULL;
    buffer_release(&text);
    hwloc_bitmap_free(left);
    return kept;
}

/* A rank that may run in several domains belongs in those of them that have its GPUs. */
static void find_domains(const struct node *node, struct tenant *tenant, struct arena *arena)
{
    hwloc_bitmap_t near = check_oom(hwloc_bitmap_alloc());
    for (size_t i = 0; i < tenant->gpus.count; i++)
        hwloc_bitmap_or(near, near, node_cpus_near(node, pool_gpu_place(&tenant->gpus.items[i])));
    hwloc_bitmap_and(near, near, tenant->cpus);
    tenant->facts->values[HARDWARE_NUMA] =
        list_domains(node, hwloc_bitmap_iszero(near) ? tenant->cpus : near, arena);
    hwloc_bitmap_free(near);
}

void core_shares_count(const struct node *node, struct tenant *tenants, size_t count,
                       struct arena *arena)
{
    count_cores(node, tenants, count, arena);
    for (size_t i = 0; i < count; i++)
        find_domains(node, &tenants[i], arena);
}
