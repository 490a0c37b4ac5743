#include "daemon/step/ranks/gpus.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/ranks/claims.h"
#include "proto/util/text.h"

enum {
    MAX_GPUS = 64
};

/* Slurm gives the same GPUs in the same order in each. The last numbers them for the whole node. */
static const char *const lists[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                    "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL", "SLURM_STEP_GPUS"};

const char *gpus_visible(const struct env *env)
{
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (env_get(env, lists[i]))
            return env_get(env, lists[i]);
    return NULL;
}

struct held {
    uint32_t count;
    long numbers[MAX_GPUS]; /* -1 for one that goes by a UUID */
};

static struct held read_list(const char *list)
{
    struct held held = {0};
    for (; list && *list && held.count < MAX_GPUS; list += *list == ',') {
        size_t length = strcspn(list, ",");
        held.numbers[held.count++] =
            strspn(list, TEXT_DIGITS) == length ? strtol(list, NULL, 10) : -1;
        list += length;
    }
    return held;
}

/* A job that has GPUs 2 and 3 calls them so, unless a cgroup has renumbered them. Returns 0 if it
 * has no such GPU. */
static uint64_t bit_of(const struct held *held, unsigned long number)
{
    for (uint32_t i = 0; i < held->count; i++)
        if (held->numbers[i] == (long)number)
            return 1ULL << i;
    return number < held->count ? 1ULL << number : 0;
}

/* From a list such as "0*2,1", which starts over for further ranks. */
static unsigned long entry_for(const char *list, uint32_t local_rank, int base)
{
    uint64_t left = local_rank;
    for (const char *at = list;;) {
        char *end;
        unsigned long entry = strtoul(at, &end, base);
        unsigned long repeats = *end == '*' ? strtoul(end + 1, &end, 10) : 1;
        if (left < repeats || repeats == 0)
            return entry;
        left -= repeats;
        at = *end == ',' ? end + 1 : list;
    }
}

static uint64_t bits_of_mask(const struct held *held, unsigned long mask)
{
    uint64_t bits = 0;
    for (unsigned long number = 0; mask; number++, mask >>= 1)
        bits |= mask & 1 ? bit_of(held, number) : 0;
    return bits;
}

/* Gives each rank the next GPUs that no other launch of the job is using. */
static int share_per_task(struct job *job, const struct held *held, uint32_t each,
                          struct error *error)
{
    uint32_t wanted = each * job->rank_count;
    if (wanted > held->count && !job->spec->may_oversubscribe)
        return error_set(error,
                         "%u ranks with %u GPU%s each don't fit in its %u; start fewer, or add "
                         "--oversubscribe",
                         job->rank_count, each, each == 1 ? "" : "s", held->count);

    uint32_t order[MAX_GPUS];
    uint32_t busy[MAX_GPUS];
    uint32_t count = 0;
    uint32_t busy_count = 0;
    for (uint32_t gpu = 0; gpu < held->count && count < wanted; gpu++) {
        if (claims_take(job, "gpu", gpu))
            order[count++] = gpu;
        else
            busy[busy_count++] = gpu;
    }
    if (count < wanted && !job->spec->may_oversubscribe)
        return error_set(error,
                         "another launch of this job is using %u of its %u GPUs; wait for that, or "
                         "add --oversubscribe",
                         busy_count, held->count);
    for (uint32_t i = 0; i < busy_count && count < wanted; i++)
        order[count++] = busy[i];
    for (uint32_t local = 0; count && local < job->rank_count; local++)
        for (uint32_t i = 0; i < each && i < count; i++)
            job->ranks[local].gpus |= 1ULL << order[(local * each + i) % count];
    return 0;
}

static int assign(struct rank *rank, const struct held *held, const char *binding,
                  struct error *error)
{
    const char *argument = strchr(binding, ':') ? strchr(binding, ':') + 1 : "";
    unsigned long number = strtoul(argument, NULL, 10);
    if (text_after(binding, "single:") && number > 0) {
        rank->gpus = 1ULL << rank->local / number % held->count;
    } else if (text_after(binding, "map")) {
        rank->gpus = bit_of(held, entry_for(argument, rank->local, 0));
    } else if (text_after(binding, "mask")) {
        rank->gpus = bits_of_mask(held, entry_for(argument, rank->local, 16));
    } else if (strcmp(binding, "closest") == 0 && (!rank->cpus || topology_is_uniform())) {
        return 0;
    } else {
        return error_set(error, "only Slurm can work out --gpu-bind=%.80s here; use --via srun",
                         binding);
    }
    return rank->gpus
               ? 0
               : error_set(error, "--gpu-bind=%.80s names a GPU that the job lacks there", binding);
}

int gpus_assign(struct job *job, const struct env *env, struct error *error)
{
    const char *binding = job->spec->gpu_binding;
    struct held held = read_list(gpus_visible(env));
    if (job->spec->gpus_per_node && job->spec->gpus_per_node < held.count) {
        held.count = job->spec->gpus_per_node;
        if (!*binding || text_is_one_of(binding, (const char *[]){"none", "closest", NULL}))
            for (uint32_t i = 0; i < job->rank_count; i++)
                job->ranks[i].gpus = (1ULL << held.count) - 1;
    }
    if (!*binding || strcmp(binding, "none") == 0 || held.count == 0)
        return 0;
    int64_t each = text_number(text_after(binding, "per_task:"), UINT16_MAX);
    if (each > 0)
        return share_per_task(job, &held, (uint32_t)each, error);
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (assign(&job->ranks[i], &held, binding, error) < 0)
            return -1;
    return 0;
}

void gpus_narrow(const struct rank *rank, struct env *env)
{
    for (size_t i = 0; rank->gpus && i < COUNT_OF(lists); i++) {
        struct buffer own = {0};
        const char *list = env_get(env, lists[i]);
        if (!list)
            continue;
        for (uint64_t bits = rank->gpus; bits && *list; bits >>= 1, list += *list == ',') {
            int length = (int)strcspn(list, ",");
            if (bits & 1)
                buffer_format(&own, "%s%.*s", own.size ? "," : "", length, list);
            list += length;
        }
        env_set_buffer(env, lists[i], &own);
    }
}
