/* A resource set has entries that each give the same cores and GPUs to a list of ranks, and apart
 * from those the hosts' names, in the order of their ranks. */
#include "proto/hosts/flux_allocation.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/rank_list.h"
#include "proto/util/exec.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

enum {
    FLUX_TIMEOUT_MS = 60 * 1000,
    MAX_ANSWER_BYTES = 256 * 1024 * 1024,
    MAX_GPUS = 1024,
};

/* Returns how many numbers the list has, or -1 if it is malformed or has more than `most`. */
static int64_t count_ids(const char *list, int64_t most)
{
    struct error ignored;
    struct rank_range range;
    int64_t count = 0;
    if (!list || !*list)
        return 0;
    if (rank_list_check(list, &ignored) < 0)
        return -1;
    while (rank_list_next(&list, &range))
        count += (int64_t)range.last - range.first + 1;
    return count > most ? -1 : count;
}

/* CUDA takes no ranges. Returns NULL if memory runs out. */
static const char *spell_out_ids(const char *list, struct arena *arena)
{
    struct buffer text = {0};
    struct rank_range range;
    while (list && *list && rank_list_next(&list, &range))
        for (int64_t id = range.first; id <= range.last; id++)
            buffer_format(&text, "%s%d", text.size ? "," : "", (int)id);
    const char *kept = text.failed ? NULL : arena_strdup(arena, buffer_text(&text));
    buffer_release(&text);
    return kept;
}

static int read_entry(struct flux_allocation *allocation, json_t *entry, size_t host_count,
                      struct error *error)
{
    const char *ranks;
    const char *cores = NULL;
    const char *gpus = NULL;
    if (json_unpack(entry, "{s:s, s:{s?s, s?s}}", "rank", &ranks, "children", "core", &cores, "gpu",
                    &gpus) < 0)
        return error_set(error, "an entry of R_lite is malformed");
    if (count_ids(ranks, (int64_t)(host_count - allocation->count)) <= 0)
        return error_set(error, "the ranks '%.80s' don't fit the list of nodes", ranks);
    int64_t core_count = count_ids(cores, HOSTS_MAX_SLOTS);
    if (core_count < 0 || count_ids(gpus, MAX_GPUS) < 0)
        return error_set(error, "the cores or GPUs of the ranks '%.80s' are malformed", ranks);
    const char *gpu_list = spell_out_ids(gpus, &allocation->arena);
    if (!gpu_list)
        return error_no_memory(error);
    allocation->has_gpus |= *gpu_list != '\0';

    struct rank_range range;
    while (rank_list_next(&ranks, &range))
        for (int64_t rank = range.first; rank <= range.last; rank++)
            allocation->brokers[allocation->count++] = (struct flux_broker){
                .rank = (uint32_t)rank, .cores = (uint32_t)core_count, .gpus = gpu_list};
    return 0;
}

static int compare_ranks(const void *a, const void *b)
{
    return rank_list_compare(&((const struct flux_broker *)a)->rank,
                             &((const struct flux_broker *)b)->rank);
}

static int read_brokers(struct flux_allocation *allocation, const json_t *entries,
                        const struct hosts *hosts, struct error *error)
{
    allocation->brokers =
        arena_alloc(&allocation->arena, hosts->count * sizeof *allocation->brokers);
    if (!allocation->brokers)
        return error_no_memory(error);
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (read_entry(allocation, json_array_get(entries, i), hosts->count, error) < 0)
            return -1;
    if (allocation->count != hosts->count)
        return error_set(error, "it has %zu nodes, but %zu ranks", hosts->count, allocation->count);
    qsort(allocation->brokers, allocation->count, sizeof *allocation->brokers, compare_ranks);
    for (size_t i = 0; i < hosts->count; i++) {
        struct flux_broker *broker = &allocation->brokers[i];
        broker->host = arena_strdup(&allocation->arena, hosts->items[i].name);
        if (!broker->host)
            return error_no_memory(error);
        if (allocation->job)
            broker->rank = (uint32_t)i;
    }
    return 0;
}

static int read_hosts(const json_t *lists, struct hosts *hosts, struct error *error)
{
    for (size_t i = 0; i < json_array_size(lists); i++) {
        const char *list = json_string_value(json_array_get(lists, i));
        if (!list)
            return error_set(error, "its list of nodes is malformed");
        if (hosts_expand(hosts, list, error) < 0)
            return -1;
    }
    return hosts->count ? 0 : error_set(error, "it has no node");
}

int flux_allocation_parse(struct flux_allocation *allocation, const char *text, struct error *error)
{
    struct hosts hosts = {0};
    json_t *entries;
    json_t *lists;
    int version = 0;
    int result = -1;
    json_t *set = json_loads(text, 0, NULL);
    if (json_unpack(set, "{s:i, s:{s:o, s:o}}", "version", &version, "execution", "R_lite",
                    &entries, "nodelist", &lists) < 0 ||
        version != 1)
        error_set(error, "it is not JSON of version 1");
    else if (read_hosts(lists, &hosts, error) == 0)
        result = read_brokers(allocation, entries, &hosts, error);
    json_decref(set);
    hosts_release(&hosts);
    return result < 0 ? error_prefix(error, "can't read Flux's resource set: ") : 0;
}

/* `argv` has at least three words. */
static int ask_flux(char *const *argv, struct buffer *answer, struct error *error)
{
    char path[PATH_MAX];
    if (exec_find(argv[0], getenv("PATH"), path, error) != 0)
        return error_set_hint(error, "put it in PATH, or unset FLUX_URI");
    struct subprocess program = {.path = path, .argv = argv, .envp = environ};
    subprocess_redirect(&program, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&program, STDERR_FILENO, SUBPROCESS_DEV_NULL);
    buffer_truncate(answer, 0);
    int status = subprocess_capture(&program, FLUX_TIMEOUT_MS, answer, error);
    if (status <= 0)
        return status;
    error_set(error, "flux %s %s failed with status %d", argv[1], argv[2], status);
    return error_set_hint(error, "if that instance has ended, unset FLUX_URI");
}

/* Returns 1 with the resource set in `answer`, or as flux_allocation_get. */
static int ask_for_resources(const char *job, struct buffer *answer, struct error *error)
{
    char *const of_job[] = {"flux", "job", "info", (char *)job, "R", NULL};
    char *const of_instance[] = {"flux", "resource", "R", "--states=up", NULL};
    if (!job) {
        if (ask_flux((char *[]){"flux", "getattr", "security.owner", NULL}, answer, error) < 0)
            return -1;
        if (strtoul(buffer_text(answer), NULL, 10) != getuid())
            return 0;
    }
    return ask_flux(job ? of_job : of_instance, answer, error) < 0 ? -1 : 1;
}

static int look_up(struct flux_allocation *allocation, struct error *error)
{
    const char *uri = getenv("FLUX_URI");
    const char *job = getenv("FLUX_JOB_ID");
    if (!uri || !*uri)
        return 0;
    struct buffer answer = {.cap = MAX_ANSWER_BYTES};
    allocation->job = job && *job ? job : NULL;
    int result = ask_for_resources(allocation->job, &answer, error);
    if (result > 0 && flux_allocation_parse(allocation, buffer_text(&answer), error) < 0)
        result = -1;
    buffer_release(&answer);
    return result;
}

int flux_allocation_get(const struct flux_allocation **allocation, struct error *error)
{
    static struct flux_allocation known;
    static struct error failure;
    static bool has_asked;
    static int result;
    if (!has_asked)
        result = look_up(&known, &failure);
    has_asked = true;
    *allocation = &known;
    if (result < 0)
        *error = failure;
    return result;
}
