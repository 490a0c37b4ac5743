/* Chooses the daemon for a new map, and how other nodes will reach it. */
#include "client/inject/publish.h"

#include <string.h>

#include "client/inject/map_stack.h"
#include "client/rpc/batch_job.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/dvm.h"
#include "client/rpc/settings.h"

static int choose_daemon(struct daemon *daemon, Wire__Reach *reach, const struct env *env,
                         struct error *error)
{
    enum daemon_setting wanted;
    *daemon = daemon_private(env);
    if (settings_daemon(env, &wanted, error) < 0)
        return -1;
    /* Only its owner may attach to a PMIx server. */
    if (dvm_transport(reach->transport, env) == WIRE__TRANSPORT__TRANSPORT_PMIX)
        reach->hint = (char *)dvm_folder(env);
    if (wanted == DAEMON_SETTING_PRIVATE || *reach->hint)
        return 0;
    daemon->choice.site = true;
    daemon->choice.start = wanted != DAEMON_SETTING_SITE;
    return 0;
}

/* Only the outermost map's site rules apply, and a site daemon adds its own. */
static int look_outward(struct map_stack *outer, Wire__Publish *publish, struct daemon *daemon,
                        const struct env *env, struct error *error)
{
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (ticket && *ticket) {
        publish->outer = (char *)ticket;
        if (map_stack_fetch(outer, ticket, env, error) < 0)
            return error_set(error,
                             "the map in $" TICKET_VARIABLE " can't apply (%s); to go on "
                             "without it: eval \"$(rankenv withdraw)\"",
                             error->text);
        if (outer->count >= MAP_STACK_MAX_MAPS)
            return error_set(error, "maps are nested %d deep, which is the limit; withdraw some",
                             MAP_STACK_MAX_MAPS);
    } else if (!daemon->choice.site) {
        if (map_stack_fetch(outer, NULL, env, error) < 0)
            return -1;
        if (outer->count)
            publish->site_rules = outer->maps[0].encoded;
    }
    return 0;
}

/* A daemon refuses a name that it has. The user's other logins have daemons of their own, and a
 * name must be unique among those too. */
static int check_name(const char *name, const struct env *env, struct arena *arena,
                      struct error *error)
{
    const Wire__Listing *listing = *name ? maps_list(arena, &(struct error){0}) : NULL;
    for (size_t i = 0; listing && i < listing->n_maps; i++) {
        struct ticket ticket;
        if (strcmp(listing->maps[i]->name, name) != 0 ||
            ticket_parse(listing->maps[i]->ticket, &ticket, error) < 0 || ticket.origin.site)
            continue;
        if (daemon_scope_distance(ticket.scope, env) == DAEMON_SAME_STEP)
            return error_set(error, "you already have a map named '%s'; update or withdraw it",
                             name);
    }
    return 0;
}

/* The process with which the map ends, if there is one. */
static bool find_ending(const struct publication *publication, const struct env *env,
                        struct process *process)
{
    if (publication->ends_with)
        return process_read(publication->ends_with, process);
    return !publication->held && !publication->ttl_seconds && batch_job_leader(env, process);
}

const Wire__Summary *maps_publish(struct daemon *daemon, const struct map *map,
                                  const struct publication *publication, const struct env *env,
                                  struct arena *arena, struct error *error)
{
    Wire__Publish publish = WIRE__PUBLISH__INIT;
    Wire__Reach reach = WIRE__REACH__INIT;
    Wire__Process job = WIRE__PROCESS__INIT;
    struct process leader;
    publish.reach = &reach;
    publish.name = publication->name ? (char *)publication->name : "";
    publish.ttl_seconds = publication->ttl_seconds;
    publish.held = publication->held;
    reach.transport = publication->transport;
    if (find_ending(publication, env, &leader)) {
        job.pid = (uint32_t)leader.pid;
        job.start_ticks = leader.start_ticks;
        publish.job = &job;
    }

    struct buffer encoded = {0};
    struct map_stack outer = {0};
    const Wire__Message *reply = NULL;
    if (choose_daemon(daemon, &reach, env, error) == 0 && settings_reach(env, &reach, error) == 0 &&
        check_name(publish.name, env, arena, error) == 0 &&
        look_outward(&outer, &publish, daemon, env, error) == 0 &&
        map_encode(map, &encoded, error) == 0) {
        publish.rules = message_bytes(&encoded);
        reply = daemon_ask(daemon, MESSAGE(PUBLISH, publish, &publish), WIRE__MESSAGE__BODY_SUMMARY,
                           0, arena, error);
    }
    buffer_release(&encoded);
    map_stack_release(&outer);
    return reply ? reply->summary : NULL;
}
