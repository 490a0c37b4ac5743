/* The maps are evaluated twice without the facts about hardware: up to the first rule that needs
 * the rank's GPUs, to see which it has to choose from, and then to their end. */
#include "proto/place/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/eval.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

enum {
    MAX_VARIABLES = SURVEY_GPU_LIST_COUNT + 1,
};

const char *const survey_gpu_lists[SURVEY_GPU_LIST_COUNT] = {
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"};

/* What one pass over the maps is to fill in, from the environment that it ends with. */
typedef bool survey_reader(struct survey *survey, const struct env *env, struct arena *arena);

/* Releases the buffer. Returns NULL if memory has run out. */
static char *keep_text(struct buffer *text, struct arena *arena)
{
    char *kept = text->failed ? NULL : arena_strdup(arena, buffer_text(text));
    buffer_release(text);
    return kept;
}

/* This and the readers return false if memory runs out. */
static bool add_variable(Place__Rank *rank, const struct env *env, const char *name,
                         struct arena *arena)
{
    struct buffer entry = {0};
    if (!env_get(env, name))
        return true;
    buffer_format(&entry, "%s=%s", name, env_get(env, name));
    rank->variables[rank->n_variables] = keep_text(&entry, arena);
    return rank->variables[rank->n_variables++];
}

static bool read_lists(struct survey *survey, const struct env *env, struct arena *arena)
{
    for (size_t i = 0; i < SURVEY_GPU_LIST_COUNT; i++) {
        const char *list = env_get(env, survey_gpu_lists[i]);
        const char *inherited = env_get(survey->before, survey_gpu_lists[i]);
        survey->rank.lists_by_rule |= list && !text_equal(list, inherited);
        if (!add_variable(&survey->rank, env, survey_gpu_lists[i], arena))
            return false;
    }
    return true;
}

static bool read_result(struct survey *survey, const struct env *env, struct arena *arena)
{
    int64_t number = text_number(env_get(env, "LOCAL_RANK"), FACTS_MAX_RANKS);
    const char *file = env_get(env, TOPOLOGY_VARIABLE);
    survey->rank.has_device_number = number >= 0;
    survey->rank.device_number = number >= 0 ? (uint32_t)number : 0;
    survey->topology_file = arena_strdup(arena, file ? file : "");
    return survey->topology_file &&
           add_variable(&survey->rank, env, "ZE_FLAT_DEVICE_HIERARCHY", arena);
}

/* Applies the maps from `first` on. `needs_gpus` is as for map_eval_unplaced. */
static int apply_maps(struct survey *survey, size_t first, const struct env *env, bool *needs_gpus,
                      survey_reader *reader, struct arena *arena, struct error *error)
{
    if (first == survey->map_count || (needs_gpus && *needs_gpus))
        return reader(survey, env, arena) ? 0 : error_no_memory(error);
    struct facts facts = *survey->facts;
    facts.hardware = (struct hardware_facts){0};
    facts.follows_outer_map |= first > 0;
    struct env *after = map_eval_unplaced(survey->maps[first], &facts, env, needs_gpus, error);
    if (!after)
        return -1;
    int result = apply_maps(survey, first + 1, after, needs_gpus, reader, arena, error);
    env_destroy(after);
    return result;
}

/* Returns 0 if the variable has none. */
static uint32_t read_count(const struct env *env, const char *name)
{
    int64_t count = text_number(env_get(env, name), UINT32_MAX);
    return count > 0 ? (uint32_t)count : 0;
}

static bool read_enclosing_rank(struct survey *survey, struct arena *arena)
{
    const struct env *env = survey->enclosing;
    const char *host = env ? env_get(env, fact_name(FACT_HOST)) : NULL;
    if (!host || !survey->facts->host || strcmp(host, survey->facts->host) != 0)
        return true;
    const char *gpus = env_get(env, fact_name(FACT_GPUS));
    survey->rank.core_limit = read_count(env, fact_name(FACT_CPUS));
    survey->rank.enclosing_gpus = arena_strdup(arena, gpus ? gpus : "");
    return survey->rank.enclosing_gpus;
}

int survey_rank(struct survey *survey, struct arena *arena, struct error *error)
{
    Place__Rank *rank = &survey->rank;
    bool needs_gpus = false;
    place__rank__init(rank);
    rank->variables = arena_alloc(arena, MAX_VARIABLES * sizeof(char *));
    if (!rank->variables || !read_enclosing_rank(survey, arena))
        return error_no_memory(error);
    if (apply_maps(survey, 0, survey->before, &needs_gpus, read_lists, arena, error) < 0)
        return -1;
    if (apply_maps(survey, 0, survey->before, NULL, read_result, arena, error) < 0)
        return -1;
    const char *job = env_get(survey->before, "SLURM_JOB_ID");
    survey->needs = 0;
    for (size_t i = 0; i < survey->map_count; i++) {
        survey->needs |= map_needs(survey->maps[i]) & MAP_NEEDS_HARDWARE;
        job = job ? job : map_fallback(survey->maps[i], FACTS_PUBLISHING_SLURM_JOB);
    }
    survey->slurm_job = arena_strdup(arena, text_number(job, UINT32_MAX) > 0 ? job : "");
    survey->host = survey->facts->host;
    rank->granted_cpus = read_count(survey->before, "SLURM_CPUS_ON_NODE");
    /* Where no rule gives out GPUs, each rank's adapter is still the one near its likely share. */
    rank->wants_gpus = needs_gpus || !(survey->needs & MAP_NEEDS_GPUS);
    return survey->slurm_job ? 0 : error_no_memory(error);
}

/* access(2) heeds the device cgroup too, and unlike open(2) it doesn't wake the GPU. */
static void add_device_files(struct buffer *files, const char *path, const char *prefix)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (text_number(text_after(entry->d_name, prefix), INT32_MAX) >= 0 &&
            faccessat(dirfd(folder), entry->d_name, R_OK | W_OK, 0) == 0)
            buffer_format(files, " %s ", entry->d_name);
    closedir(folder);
}

char *survey_device_files(struct arena *arena)
{
    struct buffer files = {0};
    add_device_files(&files, "/dev", "nvidia");
    add_device_files(&files, "/dev/dri", "renderD");
    return keep_text(&files, arena);
}

char *survey_own_cpus(struct arena *arena)
{
    struct buffer numbers = {0};
    struct buffer list = {0};
    size_t count = process_own_cpus(&numbers);
    /* A rank that may use every CPU is unbound also on the larger machine of a topology file. */
    if (count && (long)count < sysconf(_SC_NPROCESSORS_ONLN))
        rank_list_fold((void *)numbers.data, count, &list);
    list.failed |= numbers.failed;
    buffer_release(&numbers);
    return keep_text(&list, arena);
}
