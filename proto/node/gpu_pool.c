/* A number in a list counts among the GPUs that the rank may open, which is how a device cgroup
 * renumbers them. On a node that shows no GPU at all, a list is taken at its word. */
#include "proto/node/gpu_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

#define CUDA_LIST "CUDA_VISIBLE_DEVICES"
#define ROCR_LIST "ROCR_VISIBLE_DEVICES"
#define HIP_LIST "HIP_VISIBLE_DEVICES"
#define ZE_LIST "ZE_AFFINITY_MASK"

struct pool_reader {
    const struct node *node;
    const Place__Rank *rank;
    struct arena *arena;
    struct error *error;
};

static const char *get_variable(const struct pool_reader *reader, const char *name)
{
    for (size_t i = 0; i < reader->rank->n_variables; i++) {
        const char *after = text_after(reader->rank->variables[i], name);
        if (after && *after == '=')
            return after + 1;
    }
    return NULL;
}

static enum gpu_vendor choose_vendor(const struct pool_reader *reader)
{
    if (reader->node->gpu_count)
        return reader->node->vendor;
    /* Slurm sets every vendor's list but HIP's, unless it is told the vendor. */
    if (get_variable(reader, HIP_LIST))
        return GPU_AMD;
    if (get_variable(reader, CUDA_LIST))
        return GPU_NVIDIA;
    if (get_variable(reader, ROCR_LIST))
        return GPU_AMD;
    return get_variable(reader, ZE_LIST) ? GPU_INTEL : GPU_NVIDIA;
}

static struct gpu_pool create_pool(const struct pool_reader *reader, enum gpu_vendor vendor)
{
    size_t size = NODE_MAX_GPUS * sizeof(struct pool_gpu);
    return (struct gpu_pool){vendor, 0, check_oom(arena_alloc(reader->arena, size))};
}

static bool may_open(const struct pool_reader *reader, const struct gpu *gpu)
{
    char word[NODE_NAME_SIZE + 2];
    snprintf(word, sizeof word, " %s ", gpu->device_file);
    return !*gpu->device_file || strstr(reader->rank->device_files, word);
}

/* What the runtime would count with no list. */
static void list_reachable(const struct pool_reader *reader, struct gpu_pool *pool)
{
    const char *hierarchy = get_variable(reader, "ZE_FLAT_DEVICE_HIERARCHY");
    bool counts_tiles = !hierarchy || strcmp(hierarchy, "COMPOSITE") != 0;
    for (size_t i = 0; i < reader->node->gpu_count; i++) {
        const struct gpu *gpu = &reader->node->gpus[i];
        uint32_t count = !may_open(reader, gpu) ? 0 : counts_tiles ? gpu->tiles : 1;
        for (; count > 0 && pool->count < NODE_MAX_GPUS; count--) {
            char number[24];
            snprintf(number, sizeof number, "%zu", pool->count);
            pool->items[pool->count++] =
                (struct pool_gpu){check_oom(arena_strdup(reader->arena, number)), gpu};
        }
    }
}

/* A UUID may be cut short. The older names of MIG instances have their GPU's UUID in them. */
static const struct gpu *find_by_uuid(const struct gpu_pool *among, const char *name)
{
    const char *uuid = text_after(name, "MIG-") ? text_after(name, "MIG-") : name;
    for (size_t i = 0; i < among->count; i++) {
        const struct gpu *gpu = among->items[i].gpu;
        if (gpu && strncasecmp(gpu->uuid, uuid, strcspn(uuid, "/")) == 0)
            return gpu;
    }
    return NULL;
}

/* Gives what one item of a list stands for. `among` is what its numbers count, or NULL if that is
 * unknown. Returns 1, or 0 for an item such as -1, at which the runtimes stop reading, or -1. */
static int resolve_item(const struct pool_reader *reader, const char *variable, const char *item,
                        const struct gpu_pool *among, struct pool_gpu *resolved)
{
    *resolved = (struct pool_gpu){.name = item};
    if (text_after(item, "GPU-") || text_after(item, "MIG-")) {
        resolved->gpu = among ? find_by_uuid(among, item) : NULL;
        bool knows_uuids = among && among->items[0].gpu && *among->items[0].gpu->uuid;
        if (!resolved->gpu && knows_uuids && text_after(item, "GPU-"))
            return error_set(reader->error,
                             "%s names a GPU that it can't use; is that another node's list?",
                             variable);
        return 1;
    }
    char *end;
    unsigned long number = strtoul(item, &end, 10);
    if (strspn(item, TEXT_DIGITS) == 0 || (*end && *end != '.'))
        return 0;
    if (!among)
        return 1;
    if (number >= among->count)
        return error_set(reader->error, "%s names GPU %lu, and it can use only %zu, counted from 0",
                         variable, number, among->count);
    *resolved = among->items[number];
    if (*end) /* one tile of an Intel GPU, as in 0.1 */
        resolved->name = item;
    return 1;
}

static bool has_name(const struct gpu_pool *pool, const char *name)
{
    for (size_t i = 0; i < pool->count; i++)
        if (strcmp(pool->items[i].name, name) == 0)
            return true;
    return false;
}

/* Cuts the pool down to what a list names, in the list's order. */
static int apply_text(const struct pool_reader *reader, const char *variable, const char *list,
                      struct gpu_pool *pool)
{
    struct gpu_pool listed = create_pool(reader, pool->vendor);
    char *rest = check_oom(arena_strdup(reader->arena, list));
    while (rest) {
        struct pool_gpu item;
        int found = resolve_item(reader, variable, text_trim(strsep(&rest, ",")),
                                 pool->count ? pool : NULL, &item);
        if (found < 0)
            return -1;
        if (found == 0)
            break;
        if (has_name(&listed, item.name))
            return error_set(reader->error, "%s names a GPU twice", variable);
        if (listed.count == NODE_MAX_GPUS)
            return error_set(reader->error, "%s names over %d GPUs", variable, NODE_MAX_GPUS);
        listed.items[listed.count++] = item;
    }
    *pool = listed;
    return listed.count ? 0 : error_set(reader->error, "its %s names no GPU", variable);
}

static int apply_list(const struct pool_reader *reader, const char *variable, struct gpu_pool *pool)
{
    return apply_text(reader, variable, get_variable(reader, variable), pool);
}

/* HIP reads its own list, or else CUDA's, and counts among what ROCm's list has left. But one that
 * only repeats ROCm's was set by a scheduler for any vendor, and means the same GPUs. */
static int apply_amd_lists(const struct pool_reader *reader, struct gpu_pool *pool)
{
    const char *rocr = get_variable(reader, ROCR_LIST);
    const char *hip = get_variable(reader, HIP_LIST);
    const char *variable = hip && *hip ? HIP_LIST : CUDA_LIST;
    const char *second = get_variable(reader, variable);
    if (rocr && apply_list(reader, ROCR_LIST, pool) < 0)
        return -1;
    if (!second || (rocr && strcmp(second, rocr) == 0))
        return 0;
    return apply_list(reader, variable, pool);
}

static int apply_lists(const struct pool_reader *reader, struct gpu_pool *pool)
{
    if (pool->vendor == GPU_AMD)
        return apply_amd_lists(reader, pool);
    const char *variable = pool->vendor == GPU_NVIDIA ? CUDA_LIST : ZE_LIST;
    return get_variable(reader, variable) ? apply_list(reader, variable, pool) : 0;
}

/* Whether the lists have led outside the job's GPUs, of the `reachable` ones that the rank may
 * open. If it may open no more than the job has, a device cgroup has seen to it, and renumbered. */
static bool exceeds_grant(const Place__Rank *rank, const struct gpu_pool *pool, size_t reachable)
{
    size_t granted = 1;
    for (const char *at = rank->granted_gpus; *at; at++)
        granted += *at == ',';
    if (!*rank->granted_gpus || rank->lists_by_rule || (reachable && reachable <= granted))
        return false;
    for (size_t i = 0; i < pool->count; i++)
        if (text_number(pool->items[i].name, INT32_MAX) >= 0 &&
            !text_list_has(rank->granted_gpus, pool->items[i].name, strncmp))
            return true;
    return pool->count == 0;
}

/* A launch inside a rank keeps to that rank's share, unless a script in between has listed none of
 * those, and so has made its own choice. */
static void keep_to_enclosing_share(const struct pool_reader *reader, struct gpu_pool *pool)
{
    size_t kept = 0;
    for (size_t i = 0; i < pool->count; i++)
        if (text_list_has(reader->rank->enclosing_gpus, pool->items[i].name, strncmp))
            pool->items[kept++] = pool->items[i];
    if (kept > 0)
        pool->count = kept;
}

int gpu_pool_read(struct gpu_pool *pool, const struct node *node, const Place__Rank *rank,
                  struct arena *arena, struct error *error)
{
    struct pool_reader reader = {node, rank, arena, error};
    *pool = create_pool(&reader, choose_vendor(&reader));
    list_reachable(&reader, pool);
    if (node->gpu_count && !pool->count)
        return error_set(error, "it may open none of its node's GPUs; ask the scheduler for some");
    struct gpu_pool reachable = *pool;
    if (apply_lists(&reader, pool) < 0)
        return -1;
    if (exceeds_grant(rank, pool, reachable.count)) {
        *pool = reachable;
        if (apply_text(&reader, "Slurm's list", rank->granted_gpus, pool) < 0)
            return -1;
    }
    if (!pool->count)
        return error_set(error, "its node has no GPU");
    if (*rank->enclosing_gpus)
        keep_to_enclosing_share(&reader, pool);
    for (size_t i = 0; i < pool->count; i++)
        if (pool->items[i].gpu && pool->items[i].gpu->is_partitioned &&
            !text_after(pool->items[i].name, "MIG-"))
            return error_set(error,
                             "GPU %.60s is split by MIG; list the instances that nvidia-smi -L "
                             "shows in " CUDA_LIST,
                             pool->items[i].name);
    return 0;
}
