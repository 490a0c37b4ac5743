#include "client/common/chain.h"

#include <string.h>

#include "client/common/dvm.h"
#include "proto/base/text.h"
#include "proto/map/apply.h"
#include "proto/map/undo.h"

/* What a daemon says of a map, besides the layer's own fields. */
struct surroundings {
    const char *outer;
    ProtobufCBinaryData site_rules;
};

static struct layer *add_outer_layer(struct chain *chain)
{
    memmove(chain->layers + 1, chain->layers, chain->count++ * sizeof *chain->layers);
    chain->layers[0] = (struct layer){.daemon.fd = -1};
    return chain->layers;
}

static int decode(struct layer *layer, struct error *error)
{
    layer->map = map_decode(layer->encoded.data, layer->encoded.len, error);
    return layer->map ? 0 : -1;
}

static int fetch(struct chain *chain, struct layer *layer, struct surroundings *around,
                 struct error *error)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    name.map = layer->ticket;
    const Wire__Message *reply =
        daemon_ask(&layer->daemon, MESSAGE(FETCH, fetch, &name), WIRE__MESSAGE__BODY_CONTENTS,
                   wire_patience_ms(0), &chain->arena, error);
    if (!reply)
        return -1;
    const Wire__Contents *contents = reply->contents;
    if (!contents->summary)
        return error_set(error, "the daemon sent a map without its version");
    layer->version = contents->summary->version;
    layer->encoded = contents->rules;
    *around = (struct surroundings){contents->summary->outer, contents->site_rules};
    return decode(layer, error);
}

static int pull(struct chain *chain, struct layer *layer, const Wire__Launch *launch,
                struct surroundings *around, struct error *error)
{
    Wire__Pull request = WIRE__PULL__INIT;
    request.ticket = layer->ticket;
    request.launch = (Wire__Launch *)launch;
    const Wire__Message *reply =
        daemon_ask(&layer->daemon, MESSAGE(PULL, pull, &request), WIRE__MESSAGE__BODY_GRANT,
                   wire_patience_ms(launch->size), &chain->arena, error);
    if (!reply)
        return -1;
    layer->version = reply->grant->version;
    layer->encoded = reply->grant->rules;
    *around = (struct surroundings){reply->grant->outer, reply->grant->site_rules};
    return decode(layer, error);
}

static ProtobufCBinaryData ask_site_rules(struct chain *chain)
{
    struct error none_runs;
    struct daemon site = daemon_running(DAEMON_SITE, 0);
    const Wire__Message *reply =
        daemon_ask(&site, BARE_MESSAGE(SITE_RULES, site_rules), WIRE__MESSAGE__BODY_CONTENTS, 0,
                   &chain->arena, &none_runs);
    daemon_close(&site);
    return reply ? reply->contents->site_rules : (ProtobufCBinaryData){0};
}

static int encode_again(struct chain *chain, struct layer *layer, struct error *error)
{
    struct buffer bytes = {0};
    if (map_encode(layer->map, &bytes, error) < 0)
        return -1;
    layer->encoded.data = (uint8_t *)arena_copy(&chain->arena, bytes.data, bytes.size);
    layer->encoded.len = bytes.size;
    buffer_release(&bytes);
    return layer->encoded.data ? 0 : error_no_memory(error);
}

static int drop_superseded(struct chain *chain, struct error *error)
{
    struct layer *layers = chain->layers;
    const struct map *maps[CHAIN_MOST_MAPS + 1];
    for (size_t i = 0; i < chain->count; i++)
        maps[i] = layers[i].map;
    for (size_t inner = 1; inner < chain->count; inner++) {
        for (size_t outer = 0; outer < inner; outer++) {
            int dropped = map_supersede(layers[outer].map, maps[inner], maps + outer + 1,
                                        inner - outer - 1, error);
            if (dropped < 0 || (dropped && encode_again(chain, &layers[outer], error) < 0))
                return -1;
            dropped = map_drop_repeats(maps[outer], layers[inner].map, error);
            if (dropped < 0 || (dropped && encode_again(chain, &layers[inner], error) < 0))
                return -1;
        }
    }
    return 0;
}

static int load(struct chain *chain, const char *innermost, const Wire__Launch *launch,
                const struct env *env, struct error *error)
{
    struct surroundings around = {.outer = innermost ? innermost : ""};
    if (!*around.outer)
        around.site_rules = ask_site_rules(chain);
    while (*around.outer) {
        struct ticket ticket;
        if (chain->count == CHAIN_MOST_MAPS)
            return error_set(error, "maps are nested more than %d deep", CHAIN_MOST_MAPS);
        if (ticket_parse(around.outer, &ticket, error) < 0)
            return -1;
        char *text = arena_strdup(&chain->arena, around.outer);
        if (!text)
            return error_no_memory(error);
        struct layer *layer = add_outer_layer(chain);
        layer->ticket = text;
        layer->daemon = daemon_for_ticket(&ticket, env);
        text_copy(layer->id, sizeof layer->id, ticket.id);
        dvm_announce_parent(&layer->daemon, &ticket, env);
        if ((launch ? pull(chain, layer, launch, &around, error)
                    : fetch(chain, layer, &around, error)) < 0)
            return -1;
    }
    if (drop_superseded(chain, error) < 0)
        return -1;
    if (around.site_rules.len == 0)
        return 0;
    struct layer *layer = add_outer_layer(chain);
    text_copy(layer->id, sizeof layer->id, UNDO_SITE_ID);
    layer->encoded = around.site_rules;
    return decode(layer, error);
}

int chain_fetch(struct chain *chain, const char *ticket, const struct env *env, struct error *error)
{
    return load(chain, ticket, NULL, env, error);
}

int chain_pull(struct chain *chain, const char *ticket, const Wire__Launch *launch,
               const struct env *env, struct error *error)
{
    return load(chain, ticket, launch, env, error);
}

int layer_report(struct layer *layer, const Wire__Launch *launch, Wire__Receipt **receipts,
                 size_t count, struct error *error)
{
    struct arena arena = {0};
    Wire__Report report = WIRE__REPORT__INIT;
    report.ticket = layer->ticket;
    report.launch = (Wire__Launch *)launch;
    report.version = layer->version;
    report.receipts = receipts;
    report.n_receipts = count;
    report.matched_scopes = message_bytes(&layer->matched_scopes);
    const Wire__Message *reply =
        daemon_ask(&layer->daemon, MESSAGE(REPORT, report, &report), WIRE__MESSAGE__BODY_REPORTED,
                   wire_patience_ms(launch->size), &arena, error);
    int result = reply ? reply->reported->watched != 0 : -1;
    arena_release(&arena);
    return result;
}

int chain_report(struct chain *chain, const Wire__Launch *launch, Wire__Receipt **receipts,
                 size_t count, struct error *error)
{
    for (size_t i = 0; i < chain->count; i++)
        if (chain->layers[i].ticket &&
            layer_report(&chain->layers[i], launch, receipts, count, error) < 0)
            return -1;
    return 0;
}

bool chain_report_failure(struct chain *chain, const Wire__Launch *launch, Wire__Receipt *receipt)
{
    for (size_t i = chain->count; i-- > 0;) {
        struct layer *layer = &chain->layers[i];
        struct error ignored;
        /* Asking again of a daemon that couldn't be reached would only double the wait. */
        bool hopeless = layer->daemon.fd < 0 || layer->daemon.cause == WIRE__CAUSE__UNREACHABLE;
        if (layer->ticket && !hopeless && layer_report(layer, launch, &receipt, 1, &ignored) > 0)
            return true;
    }
    return false;
}

int chain_revert(const struct chain *chain, struct env *env, struct error *error)
{
    if (undo_revert_command(env, error) < 0)
        return -1;
    for (size_t i = chain->count; i-- > 0;) {
        struct undo_label label = undo_label(chain->layers[i].id);
        if (undo_revert_carried(env, label.text) < 0)
            return error_set(error, UNDO_DAMAGED, label.text);
    }
    return 0;
}

static int apply_common(const struct chain *chain, size_t which, struct env *env, bool *left_out,
                        struct error *error)
{
    const struct map *maps[CHAIN_MOST_MAPS + 1];
    struct env_variable change;
    for (size_t i = 0; i < chain->count; i++)
        maps[i] = chain->layers[i].map;
    struct application application = {maps, chain->count, which, chain->layers[which].id, NULL};
    struct env *before = env_copy(env);
    if (!before)
        return error_no_memory(error);
    struct env *after = map_apply_common(&application, before, left_out, error);
    for (size_t cursor = 0; after && env_next_change(before, after, &cursor, &change);)
        env_set(env, change.name, change.value);
    int result = after ? 0 : -1;
    env_destroy(after);
    env_destroy(before);
    return result;
}

int chain_apply_common(const char *ticket, struct env *env, bool *left_out, struct error *error)
{
    struct chain chain = {0};
    const char *taken = env_get(env, TAKEN_VARIABLE);
    int result = chain_fetch(&chain, ticket, env, error) < 0 ? -1 : undo_revert_command(env, error);
    /* The site's rules are for ranks, and a rank has the maps that it has taken. */
    size_t first = 0;
    for (size_t i = 0; i < chain.count; i++)
        if (!chain.layers[i].ticket || (taken && strcmp(chain.layers[i].id, taken) == 0))
            first = i + 1;
    for (size_t i = first; result == 0 && i < chain.count; i++)
        result = apply_common(&chain, i, env, left_out, error);
    chain_release(&chain);
    return result;
}

void chain_release(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++) {
        map_destroy(chain->layers[i].map);
        daemon_close(&chain->layers[i].daemon);
        buffer_release(&chain->layers[i].matched_scopes);
    }
    arena_release(&chain->arena);
    chain->count = 0;
}
