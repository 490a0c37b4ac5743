/* The ranks of a native launch pull no map themselves, so this does for all of them what a hook
 * does for one: it pulls the maps, and later reports the receipts. */
#include "client/cli/launch/job_maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/delivery_check.h"
#include "client/cli/head.h"
#include "client/inject/inject.h"
#include "client/inject/publish.h"
#include "client/launchers/containers/container.h"
#include "client/launchers/launcher.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/receipts.h"

enum {
    MAX_WARNINGS = 5
};

static Wire__Launch describe_launch(const struct job_maps *maps)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)maps->launch_name;
    launch.launcher = NATIVE_LAUNCHER;
    launch.size = maps->plan->size;
    return launch;
}

/* A launch with no rules of its own needs no new map if one is in force. */
static int publish_own_map(struct job_maps *maps, struct error *error)
{
    const struct map *map = maps->plan->map;
    maps->ticket = env_get(head_env(), TICKET_VARIABLE);
    if (maps->ticket && *maps->ticket && map_rule_count(map) == 0 && !maps->plan->record)
        return 0;
    const Wire__Summary *summary =
        maps_publish(&maps->own.daemon, map, &(struct publication){.ends_with = getpid()},
                     head_env(), &maps->arena, error);
    if (!summary)
        return -1;
    text_copy(maps->own.ticket, sizeof maps->own.ticket, summary->ticket);
    maps->ticket = maps->own.ticket;
    if (!maps->plan->record || maps->plan->dry_run)
        return 0;
    return recorder_start(&maps->recorder, maps->plan->record, maps->ticket, RECORDER_FOR_COMMAND,
                          error);
}

/* A dry run only reads the maps, so that their daemons expect no receipts. */
static int fetch_stack(struct job_maps *maps, struct error *error)
{
    if (maps->plan->dry_run)
        return map_stack_fetch(maps->stack, maps->ticket, head_env(), error);
    Wire__Launch launch = describe_launch(maps);
    return map_stack_pull(maps->stack, maps->ticket, &launch, head_env(), error);
}

static Step__Map *encode_map(const struct stacked_map *stacked, struct arena *arena)
{
    Step__Map *encoded = check_oom(arena_alloc(arena, sizeof *encoded));
    step__map__init(encoded);
    /* Ranks can ask for this id with PMIx_Get. */
    encoded->id = check_oom(arena_strdup(arena, stacked->ticket ? stacked->id : ""));
    encoded->version = stacked->version;
    encoded->rules = stacked->encoded;
    encoded->recording = stacked->recording;
    return encoded;
}

static int load_maps(struct job_maps *maps, struct error *error)
{
    struct map_stack *stack = maps->stack;
    if (fetch_stack(maps, error) < 0)
        return -1;
    /* Inside a rank, a hook has applied some of these maps already, with that rank's facts. */
    if (map_stack_revert(stack, maps->env, error) < 0)
        return -1;

    for (size_t i = 0; i < stack->count; i++) {
        maps->encoded[i] = encode_map(&stack->maps[i], &maps->arena);
        maps->needs |= map_needs(stack->maps[i].map);
    }
    env_set(maps->env, TAKEN_VARIABLE, stack->maps[stack->count - 1].id);
    env_set(maps->env, LAUNCH_VARIABLE, maps->launch_name);
    return 0;
}

int job_maps_gather(struct job_maps *maps, const struct plan *plan, struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    *maps = (struct job_maps){.plan = plan,
                              .own.daemon.fd = -1,
                              .stack = &maps->own_stack,
                              .env = check_oom(env_copy(head_plain_env()))};
    if (ticket_new_id(id, error) < 0)
        return -1;
    snprintf(maps->launch_name, sizeof maps->launch_name, "rankenv-%s", id);
    return publish_own_map(maps, error) < 0 ? -1 : load_maps(maps, error);
}

void job_maps_share(struct job_maps *maps, const struct plan *plan, const struct job_maps *first,
                    uint32_t number)
{
    *maps = (struct job_maps){.plan = plan,
                              .is_spawned = true,
                              .own.daemon.fd = -1,
                              .ticket = first->ticket,
                              .stack = first->stack,
                              .env = check_oom(env_copy(first->env)),
                              .needs = first->needs};
    memcpy(maps->encoded, first->encoded, sizeof maps->encoded);
    snprintf(maps->launch_name, sizeof maps->launch_name, "%.*s@%u",
             (int)sizeof "rankenv-" + MAP_ID_LENGTH - 1, first->launch_name, number);
    env_set(maps->env, LAUNCH_VARIABLE, maps->launch_name);
}

int job_maps_withdraw(struct job_maps *maps, struct error *error)
{
    if (!*maps->own.ticket)
        return 0;
    /* If this fails, the map still ends with our process. */
    struct error ignored;
    const Wire__Status *last = maps_withdraw(&maps->own, &maps->arena, &ignored);
    *maps->own.ticket = '\0';
    if (last)
        recorder_wait(&maps->recorder);
    /* One of the launches is our own, which needs no check. */
    if (!last || last->n_launches <= 1)
        return 0;
    return delivery_check_launches(last, error);
}

void job_maps_release(struct job_maps *maps)
{
    struct error ignored;
    job_maps_withdraw(maps, &ignored);
    daemon_close(&maps->own.daemon);
    map_stack_release(&maps->own_stack);
    env_destroy(maps->env);
    arena_release(&maps->arena);
}

/* `names` ends with NULL, or is NULL. */
static void append_names(struct buffer *list, const char *const *names)
{
    for (; names && *names; names++)
        check_oom_status(buffer_append(list, names, sizeof *names));
}

static char **move_to_arena(struct buffer *list, size_t *count, struct arena *arena)
{
    char **names = check_oom(arena_alloc(arena, list->size));
    memcpy(names, buffer_text(list), list->size);
    *count = list->size / sizeof *names;
    buffer_release(list);
    return names;
}

static Step__Shim *describe_shim(struct job_maps *maps)
{
    struct buffer watched = {0};
    struct buffer programs = {0};
    for (const struct launcher *const *each = launchers; *each; each++) {
        append_names(&watched, (*each)->exec.variables);
        append_names(&programs, (*each)->programs);
    }
    for (const struct container_runtime *const *each = container_runtimes; *each; each++)
        append_names(&programs, (*each)->programs);
    Step__Shim *shim = check_oom(arena_alloc(&maps->arena, sizeof *shim));
    step__shim__init(shim);
    shim->ticket = (char *)maps->ticket;
    shim->watched = move_to_arena(&watched, &shim->n_watched, &maps->arena);
    shim->programs = move_to_arena(&programs, &shim->n_programs, &maps->arena);
    return shim;
}

void job_maps_describe(struct job_maps *maps, Step__Job *job)
{
    job->name = maps->launch_name;
    job->maps = maps->encoded;
    job->n_maps = maps->stack->count;
    job->shim = describe_shim(maps);
}

/* With no printer, the warnings are written at once. */
static void warn_of_unmatched_scopes(const struct job_maps *maps, struct printer *printer)
{
    const struct map *map = maps->plan->map;
    const struct buffer *matched = &maps->stack->maps[maps->stack->count - 1].matched_scopes;
    size_t warnings = 0;
    for (size_t scope = 0; scope < map_scope_count(map) && warnings < MAX_WARNINGS; scope++) {
        if (bitset_has(matched->data, matched->size, scope) ||
            map_scope_is_for_hardware(map, scope))
            continue;
        struct buffer text = {0};
        buffer_add_text(&text, "warning: ");
        map_describe_scope(map, scope, &text);
        buffer_add_text(&text, " matched no rank, so its rules did nothing");
        if (printer)
            printer_add_message(printer, buffer_text(&text));
        else
            log_error("%s", buffer_text(&text));
        buffer_release(&text);
        warnings++;
    }
}

int job_maps_send_receipts(struct job_maps *maps, struct error *error)
{
    const struct hosts *hosts = &maps->plan->hosts;
    uint32_t *ranks = plan_ranks_by_host(maps->plan);
    Wire__Receipt *receipts = xcalloc(hosts->count, sizeof *receipts);
    Wire__Receipt **pointers = xcalloc(hosts->count, sizeof(Wire__Receipt *));
    size_t first = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        wire__receipt__init(&receipts[i]);
        receipts[i].host = (char *)hosts->items[i].name;
        receipts[i].ranks = ranks + first;
        receipts[i].n_ranks = hosts->items[i].slots;
        pointers[i] = &receipts[i];
        first += hosts->items[i].slots;
    }
    Wire__Launch launch = describe_launch(maps);
    int result = map_stack_report(maps->stack, &launch, pointers, hosts->count, error);
    free(pointers);
    free(receipts);
    free(ranks);
    return result;
}

int job_maps_on_examined(struct job_maps *maps, const Step__Examined *examined, struct error *error)
{
    if (examined->map >= maps->stack->count || !maps->stack->maps[examined->map].ticket)
        return 0;
    struct arena arena = {0};
    Wire__Launch launch = describe_launch(maps);
    Wire__Report report = WIRE__REPORT__INIT;
    report.launch = &launch;
    report.snapshots = examined->snapshots;
    report.n_snapshots = examined->n_snapshots;
    report.samples = examined->samples;
    report.n_samples = examined->n_samples;
    const Wire__Reported *reported =
        stacked_map_send(&maps->stack->maps[examined->map], &report, &arena, error);
    /* A record that lacks some ranks says so itself, and is no reason to end the job. */
    int result = !reported && examined->n_samples ? -1 : 0;
    if (reported && reported->conflict && reported->conflict->n_ranks) {
        char who[2 * WIRE_MAX_NAME_LENGTH];
        const Wire__Receipt *conflict = reported->conflict;
        inject_describe_rank(conflict->host, conflict->ranks[0], who, sizeof who);
        result = error_set(error, "%s: %s", who, conflict->reason);
    }
    arena_release(&arena);
    return result;
}

void job_maps_on_started(struct job_maps *maps, const Step__Started *started,
                         struct printer *printer)
{
    struct map_stack *stack = maps->stack;
    const ProtobufCBinaryData *matched = started->matched_scopes;
    if (started->n_matched_scopes != stack->count)
        return;
    for (size_t i = 0; i < stack->count; i++)
        check_oom_status(
            bitset_merge(&stack->maps[i].matched_scopes, matched[i].data, matched[i].len));
    maps->has_started = true;
    if (!maps->is_spawned && !maps->warns_at_end)
        warn_of_unmatched_scopes(maps, printer);

    struct error error;
    if (job_maps_send_receipts(maps, &error) < 0) {
        error_prefix(&error, "warning: the ranks have their maps, but no receipts: ");
        printer_add_message(printer, error.text);
    }
}

void job_maps_on_end(const struct job_maps *maps)
{
    if (maps->has_started && maps->warns_at_end)
        warn_of_unmatched_scopes(maps, NULL);
}
