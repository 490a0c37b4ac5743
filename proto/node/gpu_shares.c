/* Ranks that have the same pool share it. So a rank that the launcher has given GPUs of its own
 * keeps them, also where a device cgroup makes every rank call its own "0". */
#include "proto/node/gpu_shares.h"

#include <stdlib.h>
#include <string.h>

#include "proto/node/matching.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static const char *const vendor_names[GPU_VENDOR_COUNT] = {
    [GPU_NVIDIA] = "nvidia", [GPU_AMD] = "amd", [GPU_INTEL] = "intel"};

/* Whether a name in a list means the same GPU to both. */
static bool number_alike(const struct tenant *one, const struct tenant *other)
{
    if (one->rank->has_own_gpus && one != other)
        return false;
    return strcmp(one->rank->device_files, other->rank->device_files) == 0;
}

static bool have_same_pool(const struct tenant *one, const struct tenant *other)
{
    if (one->pool.count != other->pool.count || !number_alike(one, other))
        return false;
    for (size_t i = 0; i < one->pool.count; i++)
        if (strcmp(one->pool.items[i].name, other->pool.items[i].name) != 0)
            return false;
    return true;
}

static void share_pool(const struct node *node, const struct gpu_pool *pool, struct tenant **group,
                       size_t count, struct arena *arena)
{
    uint8_t *distance = xcalloc(count * pool->count, sizeof *distance);
    bool *gets = xcalloc(count * pool->count, sizeof *gets);
    /* A rank that has the pool to itself keeps all of it, near or not. */
    for (size_t i = 0; count > 1 && i < count; i++)
        for (size_t j = 0; group[i]->is_bound && j < pool->count; j++)
            distance[i * pool->count + j] =
                node_distance(node, group[i]->cpus, pool_gpu_place(&pool->items[j]));
    matching_solve(count, pool->count, distance, gets);

    for (size_t i = 0; i < count; i++) {
        struct gpu_pool *share = &group[i]->gpus;
        share->items = check_oom(arena_alloc(arena, pool->count * sizeof *share->items));
        for (size_t j = 0; j < pool->count; j++)
            if (gets[i * pool->count + j])
                share->items[share->count++] = pool->items[j];
    }
    free(gets);
    free(distance);
}

static bool is_taken(const struct pool_gpu *gpu, const struct tenant *asker,
                     const struct tenant *tenants, size_t count)
{
    for (const struct tenant *other = tenants; other < tenants + count; other++)
        for (size_t i = 0; i < other->gpus.count; i++)
            if (strcmp(other->gpus.items[i].name, gpu->name) == 0 && number_alike(asker, other))
                return true;
    return false;
}

/* Returns NULL once every rank that has a pool has a share. */
static struct tenant *find_smallest_pool(struct tenant *tenants, size_t count)
{
    struct tenant *found = NULL;
    for (struct tenant *each = tenants; each < tenants + count; each++)
        if (each->pool.count && !each->gpus.count &&
            (!found || each->pool.count < found->pool.count))
            found = each;
    return found;
}

/* Pools may overlap. The ranks with the least choice go first, and later ones leave them their
 * GPUs if that leaves enough. */
static void share_pools(const struct node *node, struct tenant *tenants, size_t count,
                        struct arena *arena)
{
    struct tenant **group = xcalloc(count, sizeof(struct tenant *));
    for (struct tenant *first; (first = find_smallest_pool(tenants, count));) {
        struct pool_gpu items[NODE_MAX_GPUS];
        struct gpu_pool idle = {.items = items};
        size_t members = 0;
        for (size_t i = 0; i < count; i++)
            if (have_same_pool(first, &tenants[i]))
                group[members++] = &tenants[i];
        for (size_t i = 0; i < first->pool.count; i++)
            if (!is_taken(&first->pool.items[i], first, tenants, count))
                items[idle.count++] = first->pool.items[i];
        share_pool(node, idle.count >= members ? &idle : &first->pool, group, members, arena);
    }
    free(group);
}

static const char *join_names(const struct gpu_pool *gpus, struct arena *arena)
{
    struct buffer text = {0};
    for (size_t i = 0; i < gpus->count; i++)
        buffer_format(&text, "%s%s", i ? "," : "", gpus->items[i].name);
    const char *kept = check_oom(arena_strdup(arena, xbuffer_text(&text)));
    buffer_release(&text);
    return kept;
}

/* Returns its position in the lineup, at whose end it is put if it is missing. */
static size_t join_lineup(struct gpu_pool *lineup, const struct pool_gpu *gpu)
{
    size_t position = 0;
    while (position < lineup->count && strcmp(lineup->items[position].name, gpu->name) != 0)
        position++;
    if (position == lineup->count && position < NODE_MAX_GPUS)
        lineup->items[lineup->count++] = *gpu;
    return position;
}

/* Lists the first GPU of each rank in turn, and then their others. Where no two ranks share a GPU,
 * all get the same list, as they would under torchrun. */
static void line_up(struct gpu_pool *lineup, const struct tenant *own, const struct tenant *tenants,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tenants[i].gpus.count && number_alike(own, &tenants[i]))
            join_lineup(lineup, &tenants[i].gpus.items[0]);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 1; j < tenants[i].gpus.count && number_alike(own, &tenants[i]); j++)
            join_lineup(lineup, &tenants[i].gpus.items[j]);
}

/* Gives the GPUs that a rank must see for device number LOCAL_RANK to be its own. */
static int list_for_device_number(struct gpu_pool *lineup, const struct tenant *own,
                                  const struct tenant *tenants, size_t count, struct error *error)
{
    uint32_t number = own->rank->device_number;
    /* Of the MIG instances in a list, CUDA uses only the first. */
    if (text_after(own->gpus.items[0].name, "MIG-"))
        join_lineup(lineup, &own->gpus.items[0]);
    else
        line_up(lineup, own, tenants, count);
    size_t position = join_lineup(lineup, &own->gpus.items[0]);
    if (number >= lineup->count || position >= lineup->count) {
        error_set(error, "its LOCAL_RANK is %u, and it can see only %zu GPU%s", number,
                  lineup->count, lineup->count == 1 ? "" : "s");
        return error_set_hint(error, "let each rank see one for every rank of its node, or put "
                                     "LOCAL_RANK=0 after the presets");
    }
    lineup->items[position] = lineup->items[number];
    lineup->items[number] = own->gpus.items[0];
    return 0;
}

static void set_facts(struct tenant *tenants, size_t count, struct arena *arena)
{
    bool numbers_differ = false;
    for (size_t i = 0; i < count; i++)
        numbers_differ |= tenants[i].gpus.count && tenants[i].rank->device_number > 0;
    for (struct tenant *tenant = tenants; tenant < tenants + count; tenant++) {
        if (!tenant->gpus.count)
            continue;
        struct error error;
        struct pool_gpu items[NODE_MAX_GPUS];
        struct gpu_pool lineup = {.items = items};
        const char **values = tenant->facts->values;
        values[HARDWARE_GPUS] = join_names(&tenant->gpus, arena);
        values[HARDWARE_GPU_VENDOR] = vendor_names[tenant->pool.vendor];
        if (!numbers_differ || !tenant->rank->has_device_number)
            values[HARDWARE_VISIBLE_GPUS] = values[HARDWARE_GPUS];
        else if (list_for_device_number(&lineup, tenant, tenants, count, &error) == 0)
            values[HARDWARE_VISIBLE_GPUS] = join_names(&lineup, arena);
        else
            tenant->facts->reasons[HARDWARE_VISIBLE_GPUS] =
                check_oom(arena_strdup(arena, error.text));
    }
}

void gpu_shares_assign(const struct node *node, struct tenant *tenants, size_t count,
                       struct arena *arena)
{
    for (struct tenant *tenant = tenants; tenant < tenants + count; tenant++) {
        struct error error;
        if (!tenant->rank->wants_gpus)
            error_set(&error, "the maps around it gave it no GPU");
        else if (gpu_pool_read(&tenant->pool, node, tenant->rank, arena, &error) == 0)
            continue;
        const char **reasons = tenant->facts->reasons;
        tenant->pool.count = 0;
        reasons[HARDWARE_GPUS] = check_oom(arena_strdup(arena, error.text));
        reasons[HARDWARE_VISIBLE_GPUS] = reasons[HARDWARE_GPU_VENDOR] = reasons[HARDWARE_GPUS];
    }
    share_pools(node, tenants, count, arena);
    set_facts(tenants, count, arena);
}
