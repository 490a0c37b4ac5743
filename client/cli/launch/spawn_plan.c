/* A spawn may pass the slots where the launch itself could: with --oversubscribe, in an allocation,
 * and where nobody has said how many slots the hosts have. */
#include "client/cli/launch/spawn_plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/launch/assign_hosts.h"
#include "proto/map/facts.h"
#include "proto/util/program.h"

struct placer {
    struct plan *plan;
    const char *parent_host;
    struct hosts free;   /* the launch's hosts, each with its free slots */
    struct buffer ranks; /* of const char *: the host of each rank so far */
    bool may_overflow;
};

/* A host that one program may use. */
struct candidate {
    const char *name;
    uint32_t *free;  /* NULL if the launch's own count of the host's slots sets no limit */
    uint32_t wanted; /* how many more ranks the spawn itself allows there */
};

static void take_running_ranks(struct table *by_name, const struct launch_job *job)
{
    struct layout layout = plan_layout(job->plan);
    for (uint32_t rank = 0; rank < layout.size; rank++) {
        struct host *host = table_get(by_name, job->plan->hosts.items[layout.node_of[rank]].name);
        bool has_ended = rank < job->processes.n_statuses && job->processes.statuses[rank] >= 0;
        if (host && host->slots && !has_ended)
            host->slots--;
    }
    layout_release(&layout);
}

static void count_free_slots(struct hosts *free_slots, const struct launch_job *jobs)
{
    struct table by_name = {0};
    *free_slots = assign_universe(jobs->plan);
    for (size_t i = 0; i < free_slots->count; i++)
        check_oom_status(table_put(&by_name, free_slots->items[i].name, &free_slots->items[i]));
    for (const struct launch_job *job = jobs; job; job = job->next)
        take_running_ranks(&by_name, job);
    table_release(&by_name);
}

/* Ranks name a host as MPI_Get_processor_name does, which may not be as the user did. */
static struct host *find_own_host(const struct placer *placer, const char *name)
{
    if (strcmp(name, "localhost") == 0)
        name = placer->parent_host;
    for (size_t i = 0; i < placer->free.count; i++)
        if (strcmp(placer->free.items[i].name, name) == 0)
            return &placer->free.items[i];
    bool is_here = hosts_is_this_machine(name);
    for (size_t i = 0; i < placer->free.count; i++) {
        struct host *host = &placer->free.items[i];
        if (hosts_match(host->name, name) || (is_here && hosts_is_this_machine(host->name)))
            return host;
    }
    return NULL;
}

static const char *make_absolute(struct plan *plan, const char *folder, const char *path)
{
    if (*path == '/')
        return path;
    char *joined = *path ? xasprintf("%s/%s", folder, path) : xstrdup(folder);
    const char *kept = check_oom(arena_strdup(&plan->arena, joined));
    free(joined);
    return kept;
}

static int read_named_hosts(struct placer *placer, const Step__SpawnApp *app, const char *folder,
                            struct hosts *named, struct error *error)
{
    if (*app->hosts && hosts_expand(named, app->hosts, error) < 0)
        return -1;
    if (!*app->hosts && *app->hostfile &&
        hosts_read_file(named, make_absolute(placer->plan, folder, app->hostfile), error) < 0)
        return -1;
    return hosts_merge(named, error);
}

static bool names_slots(const struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (hosts->items[i].slots)
            return true;
    return false;
}

/* The caller frees the result, which has one for each named host, or else for each of ours. */
static struct candidate *list_candidates(struct placer *placer, const struct hosts *named,
                                         uint32_t per_host)
{
    const struct hosts *hosts = named->count ? named : &placer->free;
    bool has_counts = names_slots(named);
    struct candidate *candidates = xcalloc(hosts->count, sizeof *candidates);
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *own =
            named->count ? find_own_host(placer, hosts->items[i].name) : &placer->free.items[i];
        uint32_t wanted = per_host ? per_host : has_counts ? MAX(hosts->items[i].slots, 1) : 0;
        bool is_limited = own && !(wanted && placer->may_overflow);
        const char *name = own ? own->name : hosts->items[i].name;
        candidates[i] =
            (struct candidate){check_oom(arena_strdup(&placer->plan->arena, name)),
                               is_limited ? &own->slots : NULL, wanted ? wanted : UINT32_MAX};
    }
    return candidates;
}

static uint32_t room_of(const struct candidate *candidate)
{
    return candidate->free ? MIN(*candidate->free, candidate->wanted) : candidate->wanted;
}

static void place_rank(struct placer *placer, struct candidate *candidate)
{
    check_oom_status(buffer_append(&placer->ranks, &candidate->name, sizeof candidate->name));
    if (candidate->free && *candidate->free)
        (*candidate->free)--;
    if (candidate->wanted)
        candidate->wanted--;
}

/* Returns how many ranks are left over. */
static uint32_t fill_slots(struct placer *placer, struct candidate *candidates, size_t count,
                           uint32_t left, bool cyclic)
{
    for (uint32_t before = left + 1; left && left < before;) {
        before = left;
        for (size_t i = 0; i < count && left; i++) {
            uint32_t share = MIN(MIN(room_of(&candidates[i]), left), cyclic ? 1 : UINT32_MAX);
            for (uint32_t placed = 0; placed < share; placed++)
                place_rank(placer, &candidates[i]);
            left -= share;
        }
    }
    return left;
}

static uint32_t count_room(const struct candidate *candidates, size_t count)
{
    uint64_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += room_of(&candidates[i]) == UINT32_MAX ? 1 : room_of(&candidates[i]);
    return (uint32_t)MIN(room, FACTS_MAX_RANKS);
}

static enum spawn_plan_result place_app(struct placer *placer, const Step__SpawnApp *app,
                                        const struct hosts *named, struct plan_app *planned,
                                        struct error *error)
{
    size_t count = named->count ? named->count : placer->free.count;
    struct candidate *candidates = list_candidates(placer, named, app->per_host);
    uint32_t room = count_room(candidates, count);
    planned->size = app->app->size ? app->app->size : MAX(room, 1);
    /* To mpirun and Hydra, "a,b" is one slot on each. */
    bool cyclic = app->cyclic || (named->count && !names_slots(named) && !app->per_host);
    uint32_t left = fill_slots(placer, candidates, count, planned->size, cyclic);
    if (placer->may_overflow || app->may_oversubscribe)
        for (size_t i = 0; left; left--, i = (i + 1) % count)
            place_rank(placer, &candidates[i]);
    free(candidates);
    if (left == 0)
        return SPAWN_PLANNED;
    error_set(error, "it needs %u slot%s, and has %u free%s%.100s", planned->size,
              planned->size == 1 ? "" : "s", room, *app->hosts ? " on " : "", app->hosts);
    error_set_hint(error, "give the launch more slots than ranks, or --oversubscribe");
    return SPAWN_NO_ROOM;
}

static char **split_words(ProtobufCBinaryData words, struct arena *arena)
{
    size_t count = 0;
    for (size_t at = 0; at < words.len; at++)
        count += words.data[at] == '\0';
    char **list = check_oom(arena_alloc(arena, (count + 1) * sizeof *list));
    char *word = (char *)words.data;
    for (size_t i = 0; i < count; i++, word += strlen(word) + 1)
        list[i] = word;
    list[count] = NULL;
    return list;
}

static enum spawn_plan_result add_app(struct placer *placer, const Step__SpawnApp *app,
                                      const char *folder, struct error *error)
{
    struct plan *plan = placer->plan;
    struct plan_app *planned = &plan->apps[plan->app_count++];
    *planned = (struct plan_app){.argv = split_words(app->app->argv, &plan->arena),
                                 .folder = make_absolute(plan, folder, app->app->folder),
                                 .binding = (enum plan_binding)app->app->binding,
                                 .binding_width = app->app->binding_width,
                                 .names_binding = app->app->binding_width > 0};
    if (app->app->size > FACTS_MAX_RANKS - placer->ranks.size / sizeof(char *)) {
        error_set(error, "it has over the limit of 16,777,216 ranks");
        return SPAWN_REFUSED;
    }
    struct hosts named = {0};
    enum spawn_plan_result result = SPAWN_REFUSED;
    if (read_named_hosts(placer, app, folder, &named, error) == 0)
        result = place_app(placer, app, &named, planned, error);
    hosts_release(&named);
    return result;
}

static bool may_overflow(const struct plan *plan)
{
    return plan->may_oversubscribe || plan->source == PLAN_ALLOCATION || !names_slots(&plan->slots);
}

enum spawn_plan_result spawn_plan_make(struct plan *plan, const Step__Spawn *spawn,
                                       const struct launch_job *parent,
                                       const struct launch_job *jobs, struct error *error)
{
    const struct plan *first = jobs->plan;
    *plan = (struct plan){.apps = xcalloc(spawn->n_apps, sizeof *plan->apps),
                          .source = first->source,
                          .may_oversubscribe = first->may_oversubscribe,
                          .map = first->map,
                          .keep_going = first->keep_going,
                          .node_options = first->node_options};
    if (spawn->n_apps == 0 || spawn->rank >= parent->plan->size) {
        error_set(error, "it names no program");
        return SPAWN_REFUSED;
    }
    struct layout layout = plan_layout(parent->plan);
    struct placer placer = {.plan = plan,
                            .parent_host =
                                parent->plan->hosts.items[layout.node_of[spawn->rank]].name,
                            .may_overflow = may_overflow(first)};
    layout_release(&layout);
    count_free_slots(&placer.free, jobs);
    const char *folder =
        *spawn->folder ? spawn->folder
                       : parent->plan->apps[plan_app_of_rank(parent->plan, spawn->rank)].folder;
    enum spawn_plan_result result = SPAWN_PLANNED;
    for (size_t i = 0; i < spawn->n_apps && result == SPAWN_PLANNED; i++)
        result = add_app(&placer, spawn->apps[i], folder, error);
    if (result == SPAWN_PLANNED && assign_ranks(plan, (void *)placer.ranks.data,
                                                placer.ranks.size / sizeof(char *), error) < 0)
        result = SPAWN_REFUSED;
    buffer_release(&placer.ranks);
    hosts_release(&placer.free);
    return result;
}

void spawn_plan_release(struct plan *plan)
{
    free(plan->apps);
    free(plan->runs);
    hosts_release(&plan->hosts);
    arena_release(&plan->arena);
    *plan = (struct plan){0};
}
