/* A rank's share is a set of positions in the step's list of GPUs, and not of the GPUs' numbers,
 * since those differ from one variable to the next. */
#include "daemon/step/ranks/gpus.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/ranks/claims.h"
#include "proto/util/text.h"

enum {
    MAX_GPUS = 64 /* the bits of rank->gpus */
};

/* Slurm gives the same GPUs in the same order in each. The last numbers them for the whole node. */
static const char *const list_variables[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                             "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL",
                                             "SLURM_STEP_GPUS"};

struct gpu_list {
    uint32_t count;
    long numbers[MAX_GPUS]; /* -1 for one that goes by a UUID */
};

const char *gpus_visible(const struct env *env)
{
    for (size_t i = 0; i < COUNT_OF(list_variables); i++) {
        const char *list = env_get(env, list_variables[i]);
        if (list)
            return list;
    }
    return NULL;
}

/* Returns the start of the next item of a list with commas, or the list's end. */
static const char *skip_item(const char *item)
{
    const char *end = strchrnul(item, ',');
    return *end ? end + 1 : end;
}

static struct gpu_list parse_list(const char *text)
{
    struct gpu_list list = {0};
    if (!text)
        return list;
    for (const char *item = text; *item && list.count < MAX_GPUS; item = skip_item(item)) {
        bool is_number = strspn(item, TEXT_DIGITS) == strcspn(item, ",");
        list.numbers[list.count++] = is_number ? strtol(item, NULL, 10) : -1;
    }
    return list;
}

/* A job that has GPUs 2 and 3 calls them so, unless a cgroup has renumbered them from 0. Returns 0
 * if it has no such GPU. */
static uint64_t bit_of_gpu(const struct gpu_list *held, unsigned long number)
{
    for (uint32_t i = 0; i < held->count; i++)
        if (held->numbers[i] == (long)number)
            return 1ULL << i;
    return number < held->count ? 1ULL << number : 0;
}

static uint64_t bits_of_mask(const struct gpu_list *held, unsigned long mask)
{
    uint64_t bits = 0;
    for (unsigned long number = 0; mask; number++) {
        if (mask & 1)
            bits |= bit_of_gpu(held, number);
        mask >>= 1;
    }
    return bits;
}

/* Returns a rank's entry in a list such as "0*2,1", which starts over for further ranks. */
static unsigned long entry_for_rank(const char *list, uint32_t local_rank, int base)
{
    uint64_t ranks_before = local_rank;
    const char *at = list;
    for (;;) {
        char *end;
        unsigned long entry = strtoul(at, &end, base);
        unsigned long repeats = 1;
        if (*end == '*')
            repeats = strtoul(end + 1, &end, 10);
        if (ranks_before < repeats || repeats == 0)
            return entry;
        ranks_before -= repeats;
        at = *end == ',' ? end + 1 : list;
    }
}

/* Gives each rank the next `each` GPUs that no other launch of the Slurm job is using. */
static int assign_per_task(struct job *job, const struct gpu_list *held, uint32_t each,
                           struct error *error)
{
    uint32_t wanted = each * job->rank_count;
    if (wanted > held->count && !job->spec->may_oversubscribe)
        return error_set(error,
                         "%u ranks with %u GPU%s each don't fit in its %u; start fewer, or add "
                         "--oversubscribe",
                         job->rank_count, each, each == 1 ? "" : "s", held->count);

    uint32_t chosen[MAX_GPUS];
    uint32_t busy[MAX_GPUS];
    uint32_t count = 0;
    uint32_t busy_count = 0;
    for (uint32_t gpu = 0; gpu < held->count && count < wanted; gpu++) {
        if (claims_take(job, "gpu", gpu))
            chosen[count++] = gpu;
        else
            busy[busy_count++] = gpu;
    }
    if (count < wanted && !job->spec->may_oversubscribe)
        return error_set(error,
                         "another launch of this job is using %u of its %u GPUs; wait for that, or "
                         "add --oversubscribe",
                         busy_count, held->count);
    for (uint32_t i = 0; i < busy_count && count < wanted; i++)
        chosen[count++] = busy[i];
    for (uint32_t local = 0; local < job->rank_count; local++)
        for (uint32_t i = 0; i < each && i < count; i++)
            job->ranks[local].gpus |= 1ULL << chosen[(local * each + i) % count];
    return 0;
}

static int assign_to_rank(struct rank *rank, const struct gpu_list *held, const char *binding,
                          struct error *error)
{
    const char *colon = strchr(binding, ':');
    const char *argument = colon ? colon + 1 : "";
    unsigned long ranks_per_gpu = strtoul(argument, NULL, 10);
    if (text_after(binding, "single:") && ranks_per_gpu > 0) {
        rank->gpus = 1ULL << (rank->local / ranks_per_gpu % held->count);
    } else if (text_after(binding, "map")) {
        rank->gpus = bit_of_gpu(held, entry_for_rank(argument, rank->local, 0));
    } else if (text_after(binding, "mask")) {
        rank->gpus = bits_of_mask(held, entry_for_rank(argument, rank->local, 16));
    } else if (strcmp(binding, "closest") == 0 && (!rank->cpus || topology_is_uniform())) {
        return 0; /* all of them are equally close */
    } else {
        return error_set(error, "only Slurm can work out --gpu-bind=%.80s here; use --via srun",
                         binding);
    }
    if (!rank->gpus)
        return error_set(error, "--gpu-bind=%.80s names a GPU that the job lacks there", binding);
    return 0;
}

int gpus_assign(struct job *job, const struct env *env, struct error *error)
{
    const char *binding = job->spec->gpu_binding;
    bool is_unbound = !*binding || strcmp(binding, "none") == 0;
    struct gpu_list held = parse_list(gpus_visible(env));
    if (job->spec->gpus_per_node && job->spec->gpus_per_node < held.count) {
        held.count = job->spec->gpus_per_node;
        if (is_unbound || strcmp(binding, "closest") == 0)
            for (uint32_t i = 0; i < job->rank_count; i++)
                job->ranks[i].gpus = (1ULL << held.count) - 1;
    }
    if (is_unbound || held.count == 0)
        return 0;
    int64_t each = text_number(text_after(binding, "per_task:"), UINT16_MAX);
    if (each > 0)
        return assign_per_task(job, &held, (uint32_t)each, error);
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (assign_to_rank(&job->ranks[i], &held, binding, error) < 0)
            return -1;
    return 0;
}

void gpus_narrow(const struct rank *rank, struct env *env)
{
    if (!rank->gpus)
        return;
    for (size_t i = 0; i < COUNT_OF(list_variables); i++) {
        const char *item = env_get(env, list_variables[i]);
        if (!item)
            continue;
        struct buffer share = {0};
        for (uint64_t bits = rank->gpus; bits && *item; bits >>= 1) {
            if (bits & 1)
                buffer_format(&share, "%s%.*s", share.size ? "," : "", (int)strcspn(item, ","),
                              item);
            item = skip_item(item);
        }
        env_set_buffer(env, list_variables[i], &share);
    }
}
