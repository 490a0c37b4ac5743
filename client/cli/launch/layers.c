#include "client/cli/launch/layers.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/cli/head.h"
#include "client/common/maps.h"
#include "client/common/take.h"
#include "proto/base/program.h"
#include "proto/wire/receipts.h"

enum {
    MOST_WARNINGS = 5
};

static Wire__Launch describe_launch(const struct layers *layers)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)layers->name;
    launch.launcher = "native";
    launch.size = layers->plan->size;
    return launch;
}

/* `id` is what ranks are told with PMIx_Get, or empty. */
static void add(struct layers *layers, const struct map *map, ProtobufCBinaryData rules,
                const char *id, uint32_t version)
{
    Step__Map *added = must(arena_alloc(&layers->arena, sizeof *added));
    step__map__init(added);
    added->id = must(arena_strdup(&layers->arena, id));
    added->version = version;
    added->rules = rules;
    layers->maps[layers->count++] = added;
    layers->needs |= map_needs(map);
}

static int add_in_force(struct layers *layers, struct error *error)
{
    Wire__Launch launch = describe_launch(layers);
    if (chain_pull(&layers->chain, env_get(head_env(), TICKET_VARIABLE), &launch, head_env(),
                   error) < 0)
        return -1;
    for (size_t i = 0; i < layers->chain.count; i++) {
        const struct layer *layer = &layers->chain.layers[i];
        add(layers, layer->map, layer->encoded, layer->ticket ? layer->id : "", layer->version);
        layers->wants_started |= layer->ticket != NULL;
    }
    return 0;
}

/* Inside a rank, a hook has applied these maps already, with that rank's facts. */
static int take_back(struct layers *layers, struct error *error)
{
    if (chain_revert(&layers->chain, layers->env, error) < 0)
        return -1;
    env_unset(layers->env, TAKEN_VARIABLE);
    env_set(layers->env, LAUNCH_VARIABLE, layers->name);
    return 0;
}

static int add_own(struct layers *layers, const char *id, struct error *error)
{
    const struct map *map = layers->plan->map;
    struct buffer rules = {0};
    int result = map_encode(map, &rules, error);
    char *kept = must(arena_copy(&layers->arena, buffer_text(&rules), rules.size));
    bool adds_nothing = layers->wants_started && map_rule_count(map) == 0;
    add(layers, map, BYTES(kept, rules.size), adds_nothing ? "" : id, 1);
    layers->wants_started |= map_scope_count(map) > 0;
    buffer_release(&rules);
    return result;
}

int layers_gather(struct layers *layers, const struct plan *plan, struct error *error)
{
    char id[TICKET_ID_LENGTH + 1];
    *layers = (struct layers){.plan = plan, .env = must(env_copy(head_plain_env()))};
    if (ticket_new_id(id, error) < 0)
        return -1;
    snprintf(layers->name, sizeof layers->name, "rankenv-%s", id);
    if (add_in_force(layers, error) < 0 || take_back(layers, error) < 0)
        return -1;
    return add_own(layers, id, error);
}

void layers_release(struct layers *layers)
{
    chain_release(&layers->chain);
    env_destroy(layers->env);
    arena_release(&layers->arena);
}

static void warn_of_unmatched(const struct map *map, ProtobufCBinaryData matched,
                              struct printer *printer)
{
    size_t warnings = 0;
    for (size_t scope = 0; scope < map_scope_count(map) && warnings < MOST_WARNINGS; scope++) {
        if (scope / 8 < matched.len && matched.data[scope / 8] & 1U << scope % 8)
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
    Wire__Receipt *receipts = must_calloc(hosts->count, sizeof *receipts);
    Wire__Receipt **list = must_calloc(hosts->count, sizeof(Wire__Receipt *));
    for (size_t i = 0, first = 0; i < hosts->count; first += hosts->items[i++].slots) {
        wire__receipt__init(list[i] = &receipts[i]);
        receipts[i].host = (char *)hosts->items[i].name;
        receipts[i].ranks = ranks + first;
        receipts[i].n_ranks = hosts->items[i].slots;
    }
    Wire__Launch launch = describe_launch(layers);
    int result = chain_report(&layers->chain, &launch, list, hosts->count, error);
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
    for (size_t i = 0; i < layers->chain.count; i++)
        must_succeed(receipts_merge_bits(&layers->chain.layers[i].matched_scopes,
                                         &started->matched_scopes[i]));
    if (layers->chain.count && send_receipts(layers, &error) < 0) {
        error_set(&error, "warning: the ranks have their maps, but no receipts: %s", error.text);
        printer_say(printer, error.text);
    }
}
