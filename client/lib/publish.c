/* Publishing a map and changing it. No connection is kept between calls: a ticket is all that the
 * caller holds, so it survives a fork, and a restart of the site daemon. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "client/inject/publish.h"
#include "client/lib/library.h"
#include "client/rpc/settings.h"
#include "proto/util/text.h"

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
