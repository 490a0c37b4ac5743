/* Before the request goes out, this chooses the daemon and how other nodes will reach it, and
 * checks the name and the enclosing maps. */
#include "client/inject/publish.h"

#include <string.h>
#include <unistd.h>

#include "client/inject/map_stack.h"
#include "client/rpc/batch_job.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/dvm.h"
#include "client/rpc/settings.h"
#include "proto/util/text.h"

static int choose_daemon(struct daemon *daemon, Wire__Reach *reach, const struct env *env,
                         struct error *error)
{
    enum daemon_setting wanted;
    *daemon = daemon_private(env);
    if (settings_daemon(env, &wanted, error) < 0)
        return -1;
    /* A hint forces a private daemon, since only its owner may attach to a PMIx server. */
    if (dvm_transport(reach->transport, env) == WIRE__TRANSPORT__TRANSPORT_PMIX)
        reach->hint = (char *)dvm_folder(env);
    if (wanted == DAEMON_SETTING_PRIVATE || *reach->hint)
        return 0;
    daemon->choice.site = true;
    daemon->choice.start = wanted != DAEMON_SETTING_SITE;
    return 0;
}

/* Names the enclosing map in the request, or else adds the site's rules to it. Only the outermost
 * map's site rules apply, and a site daemon adds its own. The request borrows from `outer`. */
static int add_outer_maps(struct map_stack *outer, Wire__Publish *publish,
                          const struct daemon *daemon, const struct env *env, struct error *error)
{
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (ticket && *ticket) {
        publish->outer = (char *)ticket;
        if (map_stack_fetch(outer, ticket, env, error) < 0) {
            error_set(error, "the map in $" TICKET_VARIABLE " can't apply (%s)", error->text);
            return error_set_hint(error, "to go on without it: eval \"$(rankenv withdraw)\"");
        }
        if (outer->count >= MAP_STACK_MAX_MAPS) {
            error_set(error, "maps are nested %d deep, which is the limit", MAP_STACK_MAX_MAPS);
            return error_set_hint(error, "withdraw some");
        }
    } else if (!daemon->choice.site) {
        if (map_stack_fetch(outer, NULL, env, error) < 0)
            return -1;
        if (outer->count)
            publish->site_rules = outer->maps[0].encoded;
    }
    return 0;
}

/* A daemon refuses a name that it already has. But the user's other logins have daemons of their
 * own, and a name must be unique among those too. */
static int check_name_is_free(const char *name, const struct env *env, struct arena *arena,
                              struct error *error)
{
    struct error ignored;
    if (!*name)
        return 0;
    const Wire__Listing *listing = maps_list(arena, &ignored);
    for (size_t i = 0; listing && i < listing->n_maps; i++) {
        struct ticket ticket;
        if (strcmp(listing->maps[i]->name, name) != 0)
            continue;
        if (ticket_parse(listing->maps[i]->ticket, &ticket, &ignored) < 0 || ticket.origin.site)
            continue;
        if (daemon_scope_distance(ticket.scope, env) == DAEMON_SAME_STEP) {
            error_set(error, "you already have a map named '%s'", name);
            return error_set_hint(error, "update or withdraw it");
        }
    }
    return 0;
}

/* Finds the process with which the map ends. Returns false if there is none. */
static bool find_owning_process(const struct publication *publication, const struct env *env,
                                struct process *process)
{
    if (publication->ends_with)
        return process_read(publication->ends_with, process);
    return !publication->held && !publication->ttl_seconds && batch_job_leader(env, process);
}

/* A rank that is started over ssh can learn its job only from the map. That is noted here and not
 * when the map is read, since a queued job publishes a map that was read in another. */
static int encode_with_job(const struct map *map, const struct env *env, struct buffer *out,
                           struct error *error)
{
    const struct map_rule notes[] = {
        {.kind = MAP_FALLBACK,
         .name = FACTS_PUBLISHING_JOB,
         .value = map_reads(map, fact_name(FACT_JOB)) ? fact_job_of(env) : NULL},
        {.kind = MAP_FALLBACK,
         .name = FACTS_PUBLISHING_SLURM_JOB,
         .value = map_needs(map) & MAP_NEEDS_HARDWARE ? env_get(env, "SLURM_JOB_ID") : NULL},
    };
    if (map_encode(map, out, error) < 0)
        return -1;
    if (!notes[0].value && !notes[1].value)
        return 0;
    struct map *copy = map_decode(out->data, out->size, error);
    int result = copy ? 0 : -1;
    for (size_t i = 0; result == 0 && i < COUNT_OF(notes); i++)
        if (notes[i].value)
            result = map_add(copy, &notes[i], error);
    buffer_truncate(out, 0);
    if (result == 0)
        result = map_encode(copy, out, error);
    map_destroy(copy);
    return result;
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
    if (find_owning_process(publication, env, &leader)) {
        job.pid = (uint32_t)leader.pid;
        job.start_ticks = leader.start_ticks;
        publish.job = &job;
        publish.sender = (uint32_t)getpid();
    }

    struct buffer encoded = {0};
    struct map_stack outer = {0};
    const Wire__Message *reply = NULL;
    if (choose_daemon(daemon, &reach, env, error) < 0)
        goto out;
    if (settings_reach(env, &reach, error) < 0)
        goto out;
    if (check_name_is_free(publish.name, env, arena, error) < 0)
        goto out;
    if (add_outer_maps(&outer, &publish, daemon, env, error) < 0)
        goto out;
    if (encode_with_job(map, env, &encoded, error) < 0)
        goto out;
    publish.rules = message_bytes(&encoded);
    reply = daemon_ask(daemon, MESSAGE(PUBLISH, publish, &publish), WIRE__MESSAGE__BODY_SUMMARY, 0,
                       arena, error);
out:
    buffer_release(&encoded);
    map_stack_release(&outer);
    return reply ? reply->summary : NULL;
}
