/* Where the library is, its errors, and environments on their way in and out. */
#include "client/lib/rankenv.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/launchers/whoami.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "client/rules/source.h"
#include "client/rules/user_presets.h"
#include "proto/map/reader.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/text.h"

static struct error misplaced;

static struct error *library_error(void);

/* At load time, because the loader's name for us may be relative to a folder that the program then
 * leaves, and because no other thread can be in here yet. */
__attribute__((constructor)) static void find_installation(void)
{
    Dl_info self;
    char path[PATH_MAX];
    if (dladdr(&misplaced, &self) && realpath(self.dli_fname, path))
        install_anchor(path, &misplaced);
    else
        error_set(&misplaced, "librankenv can't find its own file; install rankenv again");
}

static int library_ready(void)
{
    return *misplaced.text ? error_set(library_error(), "%s", misplaced.text) : 0;
}

static struct error *library_error(void)
{
    static _Thread_local struct error error;
    return &error;
}

const char *rankenv_error(void)
{
    return library_error()->text;
}

const char *rankenv_version(void)
{
    return RANKENV_VERSION;
}

static int library_require(const void *argument, const char *name)
{
    return argument ? 0 : error_set(library_error(), "the %s is NULL", name);
}

static struct env *library_env_in(char *const *envp)
{
    if (library_ready() < 0)
        return NULL;
    struct env *env = env_create(envp ? envp : environ);
    if (!env)
        error_no_memory(library_error());
    return env;
}

static char **library_env_out(struct env *env)
{
    char **entries = env_array(env);
    size_t count = 0;
    size_t bytes = 0;
    for (; entries && entries[count]; count++)
        bytes += strlen(entries[count]) + 1;
    char **block = entries ? malloc((count + 1) * sizeof *block + bytes) : NULL;
    if (!block) {
        error_no_memory(library_error());
        return NULL;
    }
    char *next = (char *)(block + count + 1);
    for (size_t i = 0; i < count; i++) {
        block[i] = next;
        next = stpcpy(next, entries[i]) + 1;
    }
    block[count] = NULL;
    return block;
}

static int library_open(struct map_handle *handle, const char *ticket, const struct env *env)
{
    handle->daemon.fd = -1;
    if (!env || library_require(ticket, "ticket") < 0)
        return -1;
    return maps_open(handle, ticket, env, library_error());
}

struct rankenv_map {
    struct map *rules;
    struct map_reader *reader;
    char **snapshot;
    struct env *head; /* borrows from the snapshot */
    struct buffer warnings;
    bool failed;
    struct error failure;
};

static void note_warning(void *arg, const char *text)
{
    buffer_format(&((struct rankenv_map *)arg)->warnings, "%s\n", text);
}

/* Without our hooks, which a forwarded PATH or LD_PRELOAD must not carry. */
static char **take_snapshot(char *const *envp)
{
    struct env *env = library_env_in(envp);
    if (!env)
        return NULL;
    hooks_disarm(env);
    char **snapshot = library_env_out(env);
    env_destroy(env);
    return snapshot;
}

static int set_up(struct rankenv_map *map, char *const *envp)
{
    map->snapshot = take_snapshot(envp);
    if (!map->snapshot)
        return -1;
    map->head = env_create(map->snapshot);
    map->rules = map_create();
    struct map_reader_options options = {.head = map->head,
                                         .find_preset = user_presets_find,
                                         .run_script = source_run,
                                         .warn = note_warning,
                                         .arg = map};
    if (map->head && map->rules)
        map->reader = map_reader_create(map->rules, &options);
    return map->reader ? 0 : error_no_memory(library_error());
}

struct rankenv_map *rankenv_map_new(char *const *envp)
{
    struct rankenv_map *map = calloc(1, sizeof *map);
    if ((map ? set_up(map, envp) : error_no_memory(library_error())) == 0)
        return map;
    rankenv_map_free(map);
    return NULL;
}

void rankenv_map_free(struct rankenv_map *map)
{
    if (!map)
        return;
    map_reader_destroy(map->reader);
    map_destroy(map->rules);
    env_destroy(map->head);
    free(map->snapshot);
    buffer_release(&map->warnings);
    free(map);
}

static const struct map *library_rules(const struct rankenv_map *map)
{
    if (library_ready() < 0 || library_require(map, "map") < 0)
        return NULL;
    if (!map->failed)
        return map->rules;
    *library_error() = map->failure;
    return NULL;
}

static int fail(struct rankenv_map *map)
{
    if (map) {
        map->failed = true;
        map->failure = *library_error();
    }
    return -1;
}

int rankenv_map_set(struct rankenv_map *map, const char *name, const char *value)
{
    if (!library_rules(map) || library_require(name, "variable's name") < 0 ||
        library_require(value, "variable's value") < 0 ||
        map_reader_add(map->reader, MAP_SET, name, value, library_error()) < 0)
        return fail(map);
    return 0;
}

int rankenv_map_rule(struct rankenv_map *map, const char *word, const char *argument)
{
    if (!library_rules(map) || library_require(word, "rule's word") < 0 ||
        map_reader_word(map->reader, word, argument, library_error()) < 0)
        return fail(map);
    return 0;
}

int rankenv_map_parse(struct rankenv_map *map, const char *file, const void *text, size_t size)
{
    if (!library_rules(map) || library_require(file, "file's name") < 0 ||
        library_require(text, "file's text") < 0)
        return fail(map);
    int result = size > MAP_MAX_BYTES
                     ? error_set(library_error(), "%s is over the limit of 16 MiB", file)
                     : map_reader_text(map->reader, file, text, size, library_error());
    return result < 0 ? fail(map) : 0;
}

const char *rankenv_map_warnings(struct rankenv_map *map)
{
    if (!map)
        return "";
    if (!map->failed)
        map_reader_finish(map->reader);
    return buffer_text(&map->warnings);
}

static int read_option(const char *option, struct publication *publication, struct error *error)
{
    const char *name = text_after(option, "name=");
    const char *transport = text_after(option, "transport=");
    const char *ttl = text_after(option, "ttl=");
    if (transport)
        return settings_transport(transport, &publication->transport, error);
    if (name)
        publication->name = name;
    else if (ttl && text_duration(ttl) > 0)
        publication->ttl_seconds = (uint32_t)text_duration(ttl);
    else if (text_is_one_of(option, (const char *[]){"lifetime=process", "lifetime=job", NULL}))
        publication->ends_with = strcmp(option, "lifetime=process") == 0 ? getpid() : 0;
    else
        return error_set(error,
                         "'%s' is no option; there are name=NAME, ttl=15m, transport=HOW, "
                         "lifetime=process and lifetime=job",
                         option);
    return 0;
}

/* A ticket that can't be handed over would leave a map that nobody can withdraw. */
static char *publish(const struct map *rules, const struct publication *publication,
                     const struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle handle;
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, rules, publication, env, &arena, error);
    char *ticket = summary ? strdup(summary->ticket) : NULL;
    if (summary && !ticket) {
        text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
        maps_withdraw(&handle, &arena, error);
        error_no_memory(error);
    }
    daemon_close(&handle.daemon);
    arena_release(&arena);
    return ticket;
}

char *rankenv_publish(const struct rankenv_map *map, const char *const *options, char *const *envp)
{
    struct publication publication = {.ends_with = getpid()};
    const struct map *rules = library_rules(map);
    for (; rules && options && *options; options++)
        if (read_option(*options, &publication, library_error()) < 0)
            return NULL;
    struct env *env = rules ? library_env_in(envp) : NULL;
    char *ticket = env ? publish(rules, &publication, env, library_error()) : NULL;
    env_destroy(env);
    return ticket;
}

struct visit {
    struct map_handle map;
    const struct map *rules;
    struct arena arena;
    struct error *error;
};

static long visit_map(const char *ticket, const struct map *rules, long (*act)(struct visit *))
{
    struct visit visit = {.rules = rules, .error = library_error()};
    struct env *env = library_env_in(NULL);
    long result = library_open(&visit.map, ticket, env) < 0 ? -1 : act(&visit);
    daemon_close(&visit.map.daemon);
    arena_release(&visit.arena);
    env_destroy(env);
    return result;
}

static long extend(struct visit *visit)
{
    const Wire__Summary *summary =
        maps_extend(&visit->map, visit->rules, NULL, &visit->arena, visit->error);
    return summary ? (long)summary->version : -1;
}

static long replace(struct visit *visit)
{
    const Wire__Summary *summary =
        maps_overwrite(&visit->map, visit->rules, &visit->arena, visit->error);
    return summary ? (long)summary->version : -1;
}

static long check(struct visit *visit)
{
    const Wire__Status *status = maps_inspect(&visit->map, &visit->arena, visit->error);
    if (!status)
        return -1;
    if (status->incomplete)
        return error_set(visit->error,
                         "not all ranks of %" PRIu64
                         " launch%s took the map; rankenv status shows which",
                         status->incomplete, status->incomplete == 1 ? "" : "es");
    return status->took ? 0 : error_set(visit->error, "no rank has taken the map");
}

static long withdraw(struct visit *visit)
{
    struct daemon *daemon = &visit->map.daemon;
    if (maps_withdraw(&visit->map, &visit->arena, visit->error))
        return 0;
    /* A request that went twice may find its own work done. */
    return daemon->resent && daemon->cause == WIRE__CAUSE__NO_SUCH_MAP ? 0 : -1;
}

long rankenv_update(const char *ticket, const struct rankenv_map *map)
{
    const struct map *rules = library_rules(map);
    return rules ? visit_map(ticket, rules, extend) : -1;
}

long rankenv_replace(const char *ticket, const struct rankenv_map *map)
{
    const struct map *rules = library_rules(map);
    return rules ? visit_map(ticket, rules, replace) : -1;
}

int rankenv_check(const char *ticket)
{
    return (int)visit_map(ticket, NULL, check);
}

int rankenv_withdraw(const char *ticket)
{
    return (int)visit_map(ticket, NULL, withdraw);
}

static int32_t *field_named(struct facts *facts, const char *name)
{
    const struct {
        const char *name;
        int32_t *field;
    } fields[] = {
        {"rank", &facts->rank},
        {"size", &facts->size},
        {"local_rank", &facts->local_rank},
        {"local_size", &facts->local_size},
        {"app", &facts->app},
        {"node_rank", &facts->node_rank},
        {"nodes", &facts->nodes},
        {"cross_rank", &facts->cross_rank},
        {"cross_size", &facts->cross_size},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(name, fields[i].name) == 0)
            return fields[i].field;
    return NULL;
}

static int read_fact(const struct rankenv_fact *fact, struct facts *facts, struct buffer *app_sizes,
                     struct error *error)
{
    int32_t *field = field_named(facts, fact->name);
    if (!field && strcmp(fact->name, "app_size") != 0)
        return error_set(error, "there is no fact '%s'; rankenv.h lists them", fact->name);
    if (fact->value < 0 || fact->value > FACTS_MAX_RANKS)
        return error_set(error, "the fact %s is %ld, and not from 0 to %d", fact->name, fact->value,
                         FACTS_MAX_RANKS);
    int32_t value = (int32_t)fact->value;
    if (field)
        *field = value;
    else if (buffer_append(app_sizes, &value, sizeof value) < 0)
        return error_no_memory(error);
    return 0;
}

static int check_below(const char *name, int64_t value, const char *limit_name, int64_t limit,
                       struct error *error)
{
    if (limit == FACT_UNKNOWN || value < limit)
        return 0;
    return error_set(error, "the fact %s is not below %s", name, limit_name);
}

static int check_apps(const struct facts *facts, struct error *error)
{
    int64_t total = 0;
    for (size_t app = 0; app < facts->app_count; app++) {
        if (facts->app >= 0 && total <= facts->rank &&
            facts->rank < total + facts->app_sizes[app] && app != (size_t)facts->app)
            return error_set(error, "by the app sizes, rank %d is in app %zu and not %d",
                             facts->rank, app, facts->app);
        total += facts->app_sizes[app];
    }
    if (facts->app_count && total != facts->size)
        return error_set(error, "the app sizes don't add up to the size");
    return 0;
}

static int facts_from_list(const struct rankenv_fact *list, struct facts *facts,
                           struct buffer *storage, struct error *error)
{
    *facts = FACTS_NONE;
    for (; list->name; list++)
        if (read_fact(list, facts, storage, error) < 0)
            return -1;
    facts->app_sizes = (const void *)storage->data;
    facts->app_count = storage->size / sizeof *facts->app_sizes;
    if (facts->rank < 0 || facts->size < 0)
        return error_set(error, "the facts rank and size are required");
    if ((facts->node_rank < 0) != (facts->nodes < 0))
        return error_set(error, "give both of the facts node_rank and nodes, or neither");
    if ((facts->cross_rank < 0) != (facts->cross_size < 0))
        return error_set(error, "give both of the facts cross_rank and cross_size, or neither");
    if (check_below("cross_rank", facts->cross_rank, "cross_size", facts->cross_size, error) < 0)
        return -1;
    if (check_below("rank", facts->rank, "size", facts->size, error) < 0 ||
        check_below("local_rank", facts->local_rank, "local_size", facts->local_size, error) < 0 ||
        check_below("node_rank", facts->node_rank, "nodes", facts->nodes, error) < 0)
        return -1;
    return check_apps(facts, error);
}

char **rankenv_launcher_env(const char *ticket, char *const *envp)
{
    struct map_handle map;
    struct env *env = library_env_in(envp);
    bool hooked = library_open(&map, ticket, env) == 0 &&
                  hooks_turn_on(env, map.ticket, library_error()) == 0;
    char **result = hooked ? library_env_out(env) : NULL;
    env_destroy(env);
    return result;
}

static char **apply(struct injection *injection, const char *ticket, struct env *env,
                    struct error *error)
{
    hooks_disarm(env);
    struct env *after = inject_apply(injection, ticket, NULL, env, error);
    if (!after || hooks_arm_rank(after, ticket, error) < 0)
        return NULL;
    char **result = library_env_out(after);
    if (result && exec_check_size(NULL, result, error) == 0 &&
        inject_confirm(injection, error) == 0)
        return result;
    free(result);
    return NULL;
}

static char **take_map(struct injection *injection, const char *ticket, struct env *env)
{
    struct map_handle map;
    if (library_open(&map, ticket, env) < 0)
        return NULL;
    char **result = apply(injection, map.ticket, env, library_error());
    if (!result)
        inject_refuse(injection, library_error());
    inject_release(injection);
    return result;
}

static int copy_name(char name[WIRE_MAX_NAME_LENGTH + 1], const char *text, const char *what)
{
    if (text && *text && text_copy(name, WIRE_MAX_NAME_LENGTH + 1, text))
        return 0;
    return error_set(library_error(), "the %s needs a name of 1 to %d bytes", what,
                     WIRE_MAX_NAME_LENGTH);
}

char **rankenv_rank_env(const char *ticket, const char *launcher, const char *launch,
                        const struct rankenv_fact *facts, char *const *envp)
{
    struct injection injection = {0};
    struct buffer storage = {0};
    char launcher_name[WIRE_MAX_NAME_LENGTH + 1];
    char **result = NULL;
    struct env *env = library_env_in(envp);
    if (env && copy_name(launcher_name, launcher, "launcher") == 0 &&
        copy_name(injection.launch, launch, "launch") == 0 &&
        library_require(facts, "list of facts") == 0 &&
        facts_from_list(facts, &injection.facts, &storage, library_error()) == 0) {
        injection.facts.launcher = launcher_name;
        result = take_map(&injection, ticket, env);
    }
    buffer_release(&storage);
    env_destroy(env);
    return result;
}

char **rankenv_own_env(const char *ticket, char *const *envp)
{
    struct injection injection = {0};
    const struct launcher *launcher;
    struct env *env = library_env_in(envp);
    bool known = env && whoami(env, NULL, &launcher, &injection, library_error()) >= 0;
    char **result = known ? take_map(&injection, ticket, env) : NULL;
    env_destroy(env);
    return result;
}
