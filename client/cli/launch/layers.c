#include "client/cli/launch/layers.h"

#include <stdio.h>

#include "proto/base/program.h"

enum {
    MOST_WARNINGS = 5
};

static int add_own(struct layers *layers, const char *id, struct error *error)
{
    const struct map *map = layers->plan->map;
    struct buffer rules = {0};
    int result = map_encode(map, &rules, error);
    Step__Map *own = layers->maps[layers->count] = must(arena_alloc(&layers->arena, sizeof *own));
    step__map__init(own);
    own->rules =
        BYTES(must(arena_copy(&layers->arena, buffer_text(&rules), rules.size)), rules.size);
    if (map_rule_count(map) || layers->count == 0) {
        own->id = must(arena_strdup(&layers->arena, id));
        own->version = 1;
    }
    layers->count++;
    layers->needs |= map_needs(map);
    layers->wants_started |= map_scope_count(map) > 0;
    buffer_release(&rules);
    return result;
}

int layers_gather(struct layers *layers, const struct plan *plan, struct error *error)
{
    char id[TICKET_ID_LENGTH + 1];
    *layers = (struct layers){.plan = plan};
    if (ticket_new_id(id, error) < 0)
        return -1;
    snprintf(layers->name, sizeof layers->name, "rankenv-%s", id);
    layers->maps = must(arena_alloc(&layers->arena, sizeof(Step__Map *)));
    return add_own(layers, id, error);
}

void layers_release(struct layers *layers)
{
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
        buffer_add_text(&text, " matches no rank, so its rules did nothing");
        printer_say(printer, buffer_text(&text));
        buffer_release(&text);
        warnings++;
    }
}

void layers_on_started(void *arg, const Step__Started *started, struct printer *printer)
{
    struct layers *layers = arg;
    if (started->n_matched_scopes != layers->count)
        return;
    warn_of_unmatched(layers->plan->map, started->matched_scopes[layers->count - 1], printer);
}
