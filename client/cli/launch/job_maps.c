#include "client/cli/launch/job_maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/delivery_check.h"
#include "client/cli/head.h"
#include "client/inject/publish.h"
#include "client/launchers/launcher.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/receipts.h"

enum {
    MAX_WARNINGS = 5
};

static Wire__Launch describe_launch(const struct layers *layers)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)layers->name;
    launch.launcher = NATIVE_LAUNCHER;
    launch.size = layers->plan->size;
    return launch;
}

/* `id` is what ranks are told with PMIx_Get, or empty. */
static void add(struct layers *layers, const struct map *map, ProtobufCBinaryData rules,
                const char *id, uint32_t version)
{
    Step__Map *added = check_oom(arena_alloc(&layers->arena, sizeof *added));
    step__map__init(added);
    added->id = check_oom(arena_strdup(&layers->arena, id));
    added->version = version;
    added->rules = rules;
    layers->maps[layers->count++] = added;
    layers->needs |= map_needs(map);
}

static int publish_own(struct layers *layers, struct error *error)
{
    const struct map *map = layers->plan->map;
    layers->ticket = env_get(head_env(), TICKET_VARIABLE);
    if (layers->ticket && *layers->ticket && map_rule_count(map) == 0)
        return 0;
    const Wire__Summary *summary =
        maps_publish(&layers->own.daemon, map, &(struct publication){.ends_with = getpid()},
                     head_env(), &layers->arena, error);
    if (!summary)
        return -1;
    text_copy(layers->own.ticket, sizeof layers->own.ticket, summary->ticket);
    layers->ticket = layers->own.ticket;
    return 0;
}

int layers_gather(struct layers *layers, const struct plan *plan, struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct map_stack *stack = &layers->stack;
    *layers = (struct layers){
        .plan = plan, .own.daemon.fd = -1, .env = check_oom(env_copy(head_plain_env()))};
    if (ticket_new_id(id, error) < 0 || publish_own(layers, error) < 0)
        return -1;
    snprintf(layers->name, sizeof layers->name, "rankenv-%s", id);
    Wire__Launch launch = describe_launch(layers);
    int got = plan->dry_run ? map_stack_fetch(stack, layers->ticket, head_env(), error)
                            : map_stack_pull(stack, layers->ticket, &launch, head_env(), error);
    /* Inside a rank, a hook has applied some of these maps already, with that rank's facts. */
    if (got < 0 || map_stack_revert(stack, layers->env, error) < 0)
        return -1;
    for (const struct stacked_map *layer = stack->maps; layer < stack->maps + stack->count; layer++)
        add(layers, layer->map, layer->encoded, layer->ticket ? layer->id : "", layer->version);
    env_set(layers->env, TAKEN_VARIABLE, stack->maps[stack->count - 1].id);
    env_set(layers->env, LAUNCH_VARIABLE, layers->name);
    return 0;
}

static void add_names(struct buffer *list, const char *const *names)
{
    for (; names && *names; names++)
        check_oom_status(buffer_append(list, names, sizeof *names));
}

static char **keep_names(struct buffer *list, size_t *count, struct arena *arena)
{
    char **kept = check_oom(arena_alloc(arena, list->size));
    memcpy(kept, buffer_text(list), list->size);
    *count = list->size / sizeof *kept;
    buffer_release(list);
    return kept;
}

Step__Shim *layers_shim(struct layers *layers)
{
    struct buffer watched = {0};
    struct buffer programs = {0};
    Step__Shim *shim = check_oom(arena_alloc(&layers->arena, sizeof *shim));
    step__shim__init(shim);
    for (const struct launcher *const *each = launchers; *each; each++) {
        add_names(&watched, (*each)->exec.variables);
        add_names(&programs, (*each)->programs);
    }
    shim->ticket = (char *)layers->ticket;
    shim->watched = keep_names(&watched, &shim->n_watched, &layers->arena);
    shim->programs = keep_names(&programs, &shim->n_programs, &layers->arena);
    return shim;
}

int layers_finish(struct layers *layers, struct error *error)
{
    struct error ended_anyway;
    const Wire__Status *last =
        *layers->own.ticket ? maps_withdraw(&layers->own, &layers->arena, &ended_anyway) : NULL;
    *layers->own.ticket = '\0';
    return last && last->n_launches > 1 ? delivery_check_launches(last, error) : 0;
}

void layers_release(struct layers *layers)
{
    layers_finish(layers, &(struct error){0});
    daemon_close(&layers->own.daemon);
    map_stack_release(&layers->stack);
    env_destroy(layers->env);
    arena_release(&layers->arena);
}

static void warn_of_unmatched(const struct map *map, ProtobufCBinaryData matched,
                              struct printer *printer)
{
    size_t warnings = 0;
    for (size_t scope = 0; scope < map_scope_count(map) && warnings < MAX_WARNINGS; scope++) {
        if (bitset_has(matched.data, matched.len, scope))
            continue;
        struct buffer text = {0};
        buffer_add_text(&text, "warning: ");
        map_describe_scope(map, scope, &text);
        buffer_add_text(&text, " matched no rank, so its rules did nothing");
        printer_say(printer, buffer_text(&text));
        buffer_release(&text);
        warnings++;
    }
}

static int send_receipts(struct layers *layers, struct error *error)
{
    const struct hosts *hosts = &layers->plan->hosts;
    uint32_t *ranks = plan_ranks_by_host(layers->plan);
    Wire__Receipt *receipts = xcalloc(hosts->count, sizeof *receipts);
    Wire__Receipt **list = xcalloc(hosts->count, sizeof(Wire__Receipt *));
    for (size_t i = 0, first = 0; i < hosts->count; first += hosts->items[i++].slots) {
        wire__receipt__init(list[i] = &receipts[i]);
        receipts[i].host = (char *)hosts->items[i].name;
        receipts[i].ranks = ranks + first;
        receipts[i].n_ranks = hosts->items[i].slots;
    }
    Wire__Launch launch = describe_launch(layers);
    int result = map_stack_report(&layers->stack, &launch, list, hosts->count, error);
    free(list);
    free(receipts);
    free(ranks);
    return result;
}

void layers_on_started(void *arg, const Step__Started *started, struct printer *printer)
{
    struct layers *layers = arg;
    struct error error;
    if (started->n_matched_scopes != layers->count)
        return;
    warn_of_unmatched(layers->plan->map, started->matched_scopes[layers->count - 1], printer);
    for (size_t i = 0; i < layers->stack.count; i++)
        check_oom_status(bitset_merge(&layers->stack.maps[i].matched_scopes,
                                      started->matched_scopes[i].data,
                                      started->matched_scopes[i].len));
    if (send_receipts(layers, &error) < 0) {
        error_set(&error, "warning: the ranks have their maps, but no receipts: %s", error.text);
        printer_say(printer, error.text);
    }
}
