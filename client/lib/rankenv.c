/* librankenv, in the order of rankenv.h: errors and environments, building a map, publishing it,
 * and getting it to ranks. The work is done by the same code that the commands and hooks use.
 *
 * No connection is kept between calls. A ticket is all that the caller holds, so it survives a fork
 * and a restart of the site daemon. */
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
#include "proto/map/presets.h"
#include "proto/map/reader.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/text.h"

/* Why the library can't find the rest of its installation. Its text is empty if it can. */
static struct error install_error;

/* What rankenv_error shows. Some of our code fills in an error and then succeeds, so it means
 * nothing after a success. */
static _Thread_local struct error last_error;

/* This runs at load time, because the loader's name for the library may be relative to a folder
 * that the program then leaves, and because no other thread can be in the library yet. */
__attribute__((constructor)) static void find_installation(void)
{
    Dl_info self;
    char path[PATH_MAX];
    if (!dladdr(&install_error, &self) || !realpath(self.dli_fname, path)) {
        error_set(&install_error, "librankenv can't find its own file");
        error_set_hint(&install_error, "install rankenv again");
        return;
    }
    install_anchor(path, &install_error);
}

static int check_installation(void)
{
    if (!*install_error.text)
        return 0;
    last_error = install_error;
    return -1;
}

const char *rankenv_error(void)
{
    return last_error.text;
}

const char *rankenv_version(void)
{
    return RANKENV_VERSION;
}

static int check_not_null(const void *argument, const char *name)
{
    if (!argument)
        return error_set(&last_error, "the %s is NULL", name);
    return 0;
}

/* The result borrows the strings of `envp`, or of environ. Every call that needs the installation
 * starts here or in usable_rules, so both check it. */
static struct env *import_env(char *const *envp)
{
    if (check_installation() < 0)
        return NULL;
    struct env *env = env_create(envp ? envp : environ);
    if (!env)
        error_no_memory(&last_error);
    return env;
}

/* Returns the pointers and the strings in one block, for the caller to free. */
static char **export_env(struct env *env)
{
    char **entries = env_array(env);
    if (!entries) {
        error_no_memory(&last_error);
        return NULL;
    }
    size_t count = 0;
    size_t bytes = 0;
    for (; entries[count]; count++)
        bytes += strlen(entries[count]) + 1;
    char **block = malloc((count + 1) * sizeof *block + bytes);
    if (!block) {
        error_no_memory(&last_error);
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

/* maps_open for a caller's ticket or name. Close handle->daemon, also after a failure. */
static int open_map(struct map_handle *handle, const char *ticket, const struct env *env)
{
    handle->daemon.fd = -1;
    if (check_not_null(ticket, "ticket") < 0)
        return -1;
    return maps_open(handle, ticket, env, &last_error);
}

/* Building a map. */

struct rankenv_map {
    struct map *rules;
    struct map_reader *reader;
    char **snapshot;  /* the environment that forward rules copy from */
    struct env *head; /* borrows from the snapshot */
    struct buffer warnings;
    bool failed;
    struct error failure; /* the first, which every later call repeats */
};

static void add_warning(void *arg, const char *text)
{
    buffer_format(&((struct rankenv_map *)arg)->warnings, "%s\n", text);
}

/* Copies the environment without our hooks, which a forwarded PATH or LD_PRELOAD must not carry. */
static char **take_snapshot(char *const *envp)
{
    struct env *env = import_env(envp);
    if (!env)
        return NULL;
    hooks_disarm(env);
    char **snapshot = export_env(env);
    env_destroy(env);
    return snapshot;
}

static int init_map(struct rankenv_map *map, char *const *envp)
{
    map->snapshot = take_snapshot(envp);
    if (!map->snapshot)
        return -1;
    map->head = env_create(map->snapshot);
    map->rules = map_create();
    if (!map->head || !map->rules)
        return error_no_memory(&last_error);
    struct map_reader_options options = {.head = map->head,
                                         .find_preset = presets_find_for_user,
                                         .run_script = source_run,
                                         .warn = add_warning,
                                         .arg = map};
    map->reader = map_reader_create(map->rules, &options);
    if (!map->reader)
        return error_no_memory(&last_error);
    return 0;
}

struct rankenv_map *rankenv_map_new(char *const *envp)
{
    struct rankenv_map *map = calloc(1, sizeof *map);
    if (!map) {
        error_no_memory(&last_error);
        return NULL;
    }
    if (init_map(map, envp) < 0) {
        rankenv_map_free(map);
        return NULL;
    }
    return map;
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

/* Returns NULL if the map is NULL or has failed before. */
static const struct map *usable_rules(const struct rankenv_map *map)
{
    if (check_installation() < 0)
        return NULL;
    if (check_not_null(map, "map") < 0)
        return NULL;
    if (map->failed) {
        last_error = map->failure;
        return NULL;
    }
    return map->rules;
}

/* Keeps the last error in the map, which may be NULL, and returns -1. */
static int mark_failed(struct rankenv_map *map)
{
    if (map) {
        map->failed = true;
        map->failure = last_error;
    }
    return -1;
}

int rankenv_map_set(struct rankenv_map *map, const char *name, const char *value)
{
    if (!usable_rules(map))
        return mark_failed(map);
    if (check_not_null(name, "variable's name") < 0)
        return mark_failed(map);
    if (check_not_null(value, "variable's value") < 0)
        return mark_failed(map);
    if (map_reader_add(map->reader, MAP_SET, name, value, &last_error) < 0)
        return mark_failed(map);
    return 0;
}

int rankenv_map_rule(struct rankenv_map *map, const char *word, const char *argument)
{
    if (!usable_rules(map))
        return mark_failed(map);
    if (check_not_null(word, "rule's word") < 0)
        return mark_failed(map);
    if (map_reader_word(map->reader, word, argument, &last_error) < 0)
        return mark_failed(map);
    return 0;
}

int rankenv_map_parse(struct rankenv_map *map, const char *file, const void *text, size_t size)
{
    if (!usable_rules(map))
        return mark_failed(map);
    if (check_not_null(file, "file's name") < 0)
        return mark_failed(map);
    if (check_not_null(text, "file's text") < 0)
        return mark_failed(map);
    if (size > MAP_MAX_BYTES) {
        error_set(&last_error, "%s is over the limit of 16 MiB", file);
        return mark_failed(map);
    }
    if (map_reader_text(map->reader, file, text, size, &last_error) < 0)
        return mark_failed(map);
    return 0;
}

const char *rankenv_map_warnings(struct rankenv_map *map)
{
    if (!map)
        return "";
    if (!map->failed)
        map_reader_finish(map->reader);
    return buffer_text(&map->warnings);
}

/* Publishing. */

static int parse_publish_option(const char *option, struct publication *publication,
                                struct error *error)
{
    const char *name = text_after(option, "name=");
    const char *transport = text_after(option, "transport=");
    const char *ttl = text_after(option, "ttl=");
    if (transport)
        return settings_transport(transport, &publication->transport, error);
    if (name) {
        publication->name = name;
    } else if (ttl && text_duration(ttl) > 0) {
        publication->ttl_seconds = (uint32_t)text_duration(ttl);
    } else if (strcmp(option, "lifetime=process") == 0) {
        publication->ends_with = getpid();
    } else if (strcmp(option, "lifetime=job") == 0) {
        publication->ends_with = 0;
    } else {
        error_set(error, "'%s' is no option", option);
        return error_set_hint(error, "there are name=NAME, ttl=15m, transport=HOW, "
                                     "lifetime=process and lifetime=job");
    }
    return 0;
}

/* Returns the ticket, for the caller to free. */
static char *publish_rules(const struct map *rules, const struct publication *publication,
                           const struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct map_handle handle;
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, rules, publication, env, &arena, error);
    char *ticket = NULL;
    if (!summary)
        goto out;
    ticket = strdup(summary->ticket);
    if (!ticket) {
        /* Without the ticket, the caller could never withdraw the map. */
        text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
        maps_withdraw(&handle, &arena, error);
        error_no_memory(error);
    }
out:
    daemon_close(&handle.daemon);
    arena_release(&arena);
    return ticket;
}

char *rankenv_publish(const struct rankenv_map *map, const char *const *options, char *const *envp)
{
    struct publication publication = {.ends_with = getpid()};
    const struct map *rules = usable_rules(map);
    if (!rules)
        return NULL;
    for (; options && *options; options++)
        if (parse_publish_option(*options, &publication, &last_error) < 0)
            return NULL;
    struct env *env = import_env(envp);
    if (!env)
        return NULL;
    char *ticket = publish_rules(rules, &publication, env, &last_error);
    env_destroy(env);
    return ticket;
}

/* One request about a published map. `rules` may be NULL. The result is the library call's. */
typedef long map_request(struct map_handle *handle, const struct map *rules, struct arena *arena);

static long run_request(map_request *request, const char *ticket, const struct map *rules)
{
    struct env *env = import_env(NULL);
    if (!env)
        return -1;
    struct map_handle handle;
    struct arena arena = {0};
    long result = -1;
    if (open_map(&handle, ticket, env) == 0)
        result = request(&handle, rules, &arena);
    daemon_close(&handle.daemon);
    arena_release(&arena);
    env_destroy(env);
    return result;
}

static long request_update(struct map_handle *handle, const struct map *rules, struct arena *arena)
{
    const Wire__Summary *summary = maps_extend(handle, rules, NULL, arena, &last_error);
    return summary ? (long)summary->version : -1;
}

static long request_replace(struct map_handle *handle, const struct map *rules, struct arena *arena)
{
    const Wire__Summary *summary = maps_overwrite(handle, rules, arena, &last_error);
    return summary ? (long)summary->version : -1;
}

static long request_check(struct map_handle *handle, const struct map *rules, struct arena *arena)
{
    const Wire__Status *status = maps_inspect(handle, arena, &last_error);
    if (!status)
        return -1;
    if (status->incomplete) {
        error_set(&last_error, "not all ranks of %" PRIu64 " launch%s took the map",
                  status->incomplete, status->incomplete == 1 ? "" : "es");
        return error_set_hint(&last_error, "rankenv status shows which");
    }
    if (!status->took)
        return error_set(&last_error, "no rank has taken the map");
    return 0;
}

static long request_withdraw(struct map_handle *handle, const struct map *rules,
                             struct arena *arena)
{
    if (maps_withdraw(handle, arena, &last_error))
        return 0;
    /* If the request was sent twice, its first copy may be what ended the map. */
    if (handle->daemon.resent && handle->daemon.cause == WIRE__CAUSE__NO_SUCH_MAP)
        return 0;
    return -1;
}

long rankenv_update(const char *ticket, const struct rankenv_map *map)
{
    const struct map *rules = usable_rules(map);
    return rules ? run_request(request_update, ticket, rules) : -1;
}

long rankenv_replace(const char *ticket, const struct rankenv_map *map)
{
    const struct map *rules = usable_rules(map);
    return rules ? run_request(request_replace, ticket, rules) : -1;
}

int rankenv_check(const char *ticket)
{
    return (int)run_request(request_check, ticket, NULL);
}

int rankenv_withdraw(const char *ticket)
{
    return (int)run_request(request_withdraw, ticket, NULL);
}

/* Getting a map to ranks. */

static int32_t *find_fact_field(struct facts *facts, const char *name)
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
    int32_t *field = find_fact_field(facts, fact->name);
    if (!field && strcmp(fact->name, "app_size") != 0) {
        error_set(error, "there is no fact '%s'", fact->name);
        return error_set_hint(error, "rankenv.h lists them");
    }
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
        bool holds_rank = total <= facts->rank && facts->rank < total + facts->app_sizes[app];
        if (holds_rank && facts->app >= 0 && app != (size_t)facts->app)
            return error_set(error, "by the app sizes, rank %d is in app %zu and not %d",
                             facts->rank, app, facts->app);
        total += facts->app_sizes[app];
    }
    if (facts->app_count && total != facts->size)
        return error_set(error, "the app sizes don't add up to the size");
    return 0;
}

/* The app sizes are kept in `storage`, which the caller releases. */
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
    if (check_below("rank", facts->rank, "size", facts->size, error) < 0)
        return -1;
    if (check_below("local_rank", facts->local_rank, "local_size", facts->local_size, error) < 0)
        return -1;
    if (check_below("node_rank", facts->node_rank, "nodes", facts->nodes, error) < 0)
        return -1;
    return check_apps(facts, error);
}

/* Gives the ticket for what the caller named, which may be a ticket already. */
static int resolve_ticket(const char *name, const struct env *env, char ticket[TICKET_TEXT_SIZE])
{
    struct map_handle handle;
    int result = open_map(&handle, name, env);
    if (result == 0)
        text_copy(ticket, TICKET_TEXT_SIZE, handle.ticket);
    daemon_close(&handle.daemon);
    return result;
}

char **rankenv_launcher_env(const char *ticket, char *const *envp)
{
    char resolved[TICKET_TEXT_SIZE];
    char **result = NULL;
    struct env *env = import_env(envp);
    if (!env)
        return NULL;
    if (resolve_ticket(ticket, env, resolved) < 0)
        goto out;
    if (hooks_turn_on(env, resolved, &last_error) < 0)
        goto out;
    result = export_env(env);
out:
    env_destroy(env);
    return result;
}

static int export_result(void *arg, struct env *env, struct error *error)
{
    char ***result = arg;
    *result = export_env(env);
    return *result ? 0 : -1;
}

/* Returns the rank's environment once the publisher has the receipt for it, or tells the publisher
 * of the failure. It releases the injection. */
static char **make_rank_env(struct injection *injection, const char *ticket, struct env *env)
{
    char resolved[TICKET_TEXT_SIZE];
    if (resolve_ticket(ticket, env, resolved) < 0)
        return NULL;
    char **result = NULL;
    struct inject_request request = {.ticket = resolved,
                                     .starts_elsewhere = true,
                                     .arm = hooks_arm_rank,
                                     .deliver = export_result,
                                     .arg = &result};
    hooks_disarm(env);
    if (!inject_map(injection, &request, env, &last_error)) {
        inject_refuse(injection, &last_error);
        free(result);
        result = NULL;
    }
    inject_release(injection);
    return result;
}

static int copy_name(char name[WIRE_MAX_NAME_LENGTH + 1], const char *text, const char *what)
{
    if (text && *text && text_copy(name, WIRE_MAX_NAME_LENGTH + 1, text))
        return 0;
    return error_set(&last_error, "the %s needs a name of 1 to %d bytes", what,
                     WIRE_MAX_NAME_LENGTH);
}

char **rankenv_rank_env(const char *ticket, const char *launcher, const char *launch,
                        const struct rankenv_fact *facts, char *const *envp)
{
    struct injection injection = {0};
    struct buffer storage = {0};
    char launcher_name[WIRE_MAX_NAME_LENGTH + 1];
    char **result = NULL;
    struct env *env = import_env(envp);
    if (!env)
        return NULL;
    if (copy_name(launcher_name, launcher, "launcher") < 0)
        goto out;
    if (copy_name(injection.launch, launch, "launch") < 0)
        goto out;
    if (check_not_null(facts, "list of facts") < 0)
        goto out;
    if (facts_from_list(facts, &injection.facts, &storage, &last_error) < 0)
        goto out;
    injection.facts.launcher = launcher_name;
    injection.placement.starts_in_turn = true;
    result = make_rank_env(&injection, ticket, env);
out:
    buffer_release(&storage);
    env_destroy(env);
    return result;
}

char **rankenv_own_env(const char *ticket, char *const *envp)
{
    struct injection injection = {0};
    const struct launcher *launcher;
    struct env *env = import_env(envp);
    if (!env)
        return NULL;
    char **result = NULL;
    if (whoami(env, NULL, &launcher, &injection, &last_error) >= 0)
        result = make_rank_env(&injection, ticket, env);
    env_destroy(env);
    return result;
}
