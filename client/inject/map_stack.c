/* A daemon's answer names the ticket of the next map out, so a stack is loaded from the innermost
 * map outwards. Only the site rules that come with the outermost map apply. */
#include "client/inject/map_stack.h"

#include <string.h>

#include "client/rpc/dvm.h"
#include "proto/map/eval.h"
#include "proto/map/folders.h"
#include "proto/map/undo.h"
#include "proto/util/text.h"

/* What a daemon says of the maps outside the one that it was asked for. */
struct outer_maps {
    const char *ticket; /* of the next map out; empty if there is none */
    ProtobufCBinaryData site_rules;
};

static struct stacked_map *add_outermost(struct map_stack *stack)
{
    memmove(stack->maps + 1, stack->maps, stack->count * sizeof *stack->maps);
    stack->count++;
    stack->maps[0] = (struct stacked_map){.daemon.fd = -1};
    return stack->maps;
}

static int decode_rules(struct stacked_map *stacked, struct error *error)
{
    stacked->map = map_decode(stacked->encoded.data, stacked->encoded.len, error);
    return stacked->map ? 0 : -1;
}

static int fetch_map(struct map_stack *stack, struct stacked_map *stacked, struct outer_maps *outer,
                     struct error *error)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    name.map = stacked->ticket;
    const Wire__Message *reply =
        daemon_ask(&stacked->daemon, MESSAGE(FETCH, fetch, &name), WIRE__MESSAGE__BODY_CONTENTS,
                   wire_timeout_ms(0), &stack->arena, error);
    if (!reply)
        return -1;
    const Wire__Contents *contents = reply->contents;
    if (!contents->summary)
        return error_set(error, "the daemon sent a map without its version");
    stacked->version = contents->summary->version;
    stacked->encoded = contents->rules;
    *outer = (struct outer_maps){contents->summary->outer, contents->site_rules};
    return decode_rules(stacked, error);
}

static int pull_map(struct map_stack *stack, struct stacked_map *stacked,
                    const Wire__Launch *launch, struct outer_maps *outer, struct error *error)
{
    Wire__Pull request = WIRE__PULL__INIT;
    request.ticket = stacked->ticket;
    request.launch = (Wire__Launch *)launch;
    const Wire__Message *reply =
        daemon_ask(&stacked->daemon, MESSAGE(PULL, pull, &request), WIRE__MESSAGE__BODY_GRANT,
                   wire_timeout_ms(launch->size), &stack->arena, error);
    if (!reply)
        return -1;
    stacked->version = reply->grant->version;
    stacked->encoded = reply->grant->rules;
    stacked->recording = reply->grant->recording;
    *outer = (struct outer_maps){reply->grant->outer, reply->grant->site_rules};
    return decode_rules(stacked, error);
}

/* Empty if no site daemon runs. */
static ProtobufCBinaryData fetch_site_rules(struct map_stack *stack)
{
    struct error ignored;
    struct daemon site = daemon_running(DAEMON_SITE, 0);
    const Wire__Message *reply =
        daemon_ask(&site, BARE_MESSAGE(SITE_RULES, site_rules), WIRE__MESSAGE__BODY_CONTENTS, 0,
                   &stack->arena, &ignored);
    daemon_close(&site);
    return reply ? reply->contents->site_rules : (ProtobufCBinaryData){0};
}

static int reencode_rules(struct map_stack *stack, struct stacked_map *stacked, struct error *error)
{
    struct buffer bytes = {0};
    if (map_encode(stacked->map, &bytes, error) < 0)
        return -1;
    stacked->encoded.data = (uint8_t *)arena_copy(&stack->arena, bytes.data, bytes.size);
    stacked->encoded.len = bytes.size;
    buffer_release(&bytes);
    return stacked->encoded.data ? 0 : error_no_memory(error);
}

bool map_stack_is_recorded(const struct map_stack *stack)
{
    for (size_t i = 0; i < stack->count; i++)
        if (stack->maps[i].recording)
            return true;
    return false;
}

bool map_stack_has_kind(const struct map_stack *stack, enum map_kind kind)
{
    for (size_t i = 0; i < stack->count; i++)
        if (map_has_kind(stack->maps[i].map, kind))
            return true;
    return false;
}

unsigned map_stack_needs(const struct map_stack *stack)
{
    unsigned needs = 0;
    for (size_t i = 0; i < stack->count; i++)
        needs |= map_needs(stack->maps[i].map);
    return needs;
}

void map_stack_list_maps(const struct map_stack *stack,
                         const struct map *maps[MAP_STACK_MAX_MAPS + 1])
{
    for (size_t i = 0; i < stack->count; i++)
        maps[i] = stack->maps[i].map;
}

/* Skips the site's rules, which are only for ranks, and the maps that a rank already has. */
static size_t first_map_to_apply(const struct map_stack *stack)
{
    size_t first = 0;
    for (size_t i = 0; i < stack->count; i++)
        if (!stack->maps[i].ticket ||
            (stack->taken_id && strcmp(stack->maps[i].id, stack->taken_id) == 0))
            first = i + 1;
    return first;
}

/* Changes one of the first `count` maps for `inner`, which follows those. */
static int supersede_map(struct map_stack *stack, size_t which, size_t count,
                         const struct map *inner, struct error *error)
{
    const struct map *maps[MAP_STACK_MAX_MAPS + 1];
    struct stacked_map *outer = &stack->maps[which];
    map_stack_list_maps(stack, maps);
    int refreshed = map_refresh_files(outer->map, inner, error);
    if (refreshed < 0)
        return -1;
    int dropped = map_supersede(outer->map, inner, maps + which + 1, count - which - 1, error);
    if (dropped < 0)
        return -1;
    return refreshed || dropped ? reencode_rules(stack, outer, error) : 0;
}

/* Drops the rules of the first `count` maps that `inner` supersedes, and those of `inner` that only
 * repeat theirs. Returns 1 if `inner` has changed, 0 or -1. */
static int reconcile(struct map_stack *stack, size_t count, struct map *inner, struct error *error)
{
    for (size_t i = first_map_to_apply(stack); i < count; i++)
        if (supersede_map(stack, i, count, inner, error) < 0)
            return -1;
    int changed = 0;
    for (size_t i = 0; i < count; i++) {
        int dropped = map_drop_repeats(stack->maps[i].map, inner, error);
        if (dropped < 0)
            return -1;
        changed |= dropped;
    }
    return changed;
}

int map_stack_reconcile(struct map_stack *stack, struct map *own, struct error *error)
{
    return reconcile(stack, stack->count, own, error) < 0 ? -1 : 0;
}

/* `encoded` is kept in step, since a native launch sends it on. */
static int drop_redundant_rules(struct map_stack *stack, struct error *error)
{
    for (size_t i = 1; i < stack->count; i++) {
        int changed = reconcile(stack, i, stack->maps[i].map, error);
        if (changed < 0 || (changed && reencode_rules(stack, &stack->maps[i], error) < 0))
            return -1;
    }
    return 0;
}

/* Adds the map that `outer` names, and moves `outer` on to the next map out. */
static int load_outer_map(struct map_stack *stack, struct outer_maps *outer,
                          const Wire__Launch *launch, const struct env *env, struct error *error)
{
    struct ticket ticket;
    if (stack->count == MAP_STACK_MAX_MAPS)
        return error_set(error, "maps are nested more than %d deep", MAP_STACK_MAX_MAPS);
    if (ticket_parse(outer->ticket, &ticket, error) < 0)
        return -1;
    char *text = arena_strdup(&stack->arena, outer->ticket);
    if (!text)
        return error_no_memory(error);

    struct stacked_map *stacked = add_outermost(stack);
    stacked->ticket = text;
    stacked->daemon = daemon_for_ticket(&ticket, env);
    text_copy(stacked->id, sizeof stacked->id, ticket.id);
    dvm_announce_parent(&stacked->daemon, &ticket, env);
    if (launch)
        return pull_map(stack, stacked, launch, outer, error);
    return fetch_map(stack, stacked, outer, error);
}

/* With no `launch`, the maps are fetched and not pulled. */
static int load_stack(struct map_stack *stack, const char *innermost, const Wire__Launch *launch,
                      const struct env *env, struct error *error)
{
    struct outer_maps outer = {.ticket = innermost ? innermost : ""};
    if (!*outer.ticket)
        outer.site_rules = fetch_site_rules(stack);
    while (*outer.ticket)
        if (load_outer_map(stack, &outer, launch, env, error) < 0)
            return -1;
    if (drop_redundant_rules(stack, error) < 0)
        return -1;
    if (outer.site_rules.len == 0)
        return 0;

    struct stacked_map *site = add_outermost(stack);
    text_copy(site->id, sizeof site->id, UNDO_SITE_ID);
    site->encoded = outer.site_rules;
    return decode_rules(site, error);
}

int map_stack_fetch(struct map_stack *stack, const char *ticket, const struct env *env,
                    struct error *error)
{
    return load_stack(stack, ticket, NULL, env, error);
}

int map_stack_pull(struct map_stack *stack, const char *ticket, const Wire__Launch *launch,
                   const struct env *env, struct error *error)
{
    return load_stack(stack, ticket, launch, env, error);
}

const Wire__Reported *stacked_map_send(struct stacked_map *stacked, Wire__Report *report,
                                       struct arena *arena, struct error *error)
{
    report->ticket = stacked->ticket;
    report->version = stacked->version;
    report->matched_scopes = message_bytes(&stacked->matched_scopes);
    const Wire__Message *reply =
        daemon_ask(&stacked->daemon, MESSAGE(REPORT, report, report), WIRE__MESSAGE__BODY_REPORTED,
                   wire_timeout_ms(report->launch->size), arena, error);
    if (!reply)
        return NULL;
    if (report->n_samples && !reply->reported->compares) {
        error_set(error, "a rankenvd on the way to the publisher doesn't know the rule same");
        error_set_hint(error, "upgrade it");
        return NULL;
    }
    return reply->reported;
}

/* *watched says whether somebody at the publisher shows the user which ranks fail. */
static int send_report(struct stacked_map *stacked, const Wire__Launch *launch,
                       Wire__Receipt **receipts, size_t count, bool *watched, struct error *error)
{
    struct arena arena = {0};
    Wire__Report report = WIRE__REPORT__INIT;
    report.launch = (Wire__Launch *)launch;
    report.receipts = receipts;
    report.n_receipts = count;
    const Wire__Reported *reply = stacked_map_send(stacked, &report, &arena, error);
    *watched = reply && reply->watched;
    arena_release(&arena);
    return reply ? 0 : -1;
}

int stacked_map_report(struct stacked_map *stacked, const Wire__Launch *launch,
                       Wire__Receipt **receipts, size_t count, struct error *error)
{
    bool watched;
    return send_report(stacked, launch, receipts, count, &watched, error);
}

int map_stack_report(struct map_stack *stack, const Wire__Launch *launch, Wire__Receipt **receipts,
                     size_t count, struct error *error)
{
    for (size_t i = 0; i < stack->count; i++)
        if (stack->maps[i].ticket &&
            stacked_map_report(&stack->maps[i], launch, receipts, count, error) < 0)
            return -1;
    return 0;
}

bool map_stack_report_failure(struct map_stack *stack, const Wire__Launch *launch,
                              Wire__Receipt *receipt)
{
    for (size_t i = stack->count; i-- > 0;) {
        struct stacked_map *stacked = &stack->maps[i];
        struct error ignored;
        bool watched;
        if (!stacked->ticket)
            continue;
        /* Asking a daemon that couldn't be reached before would only double the wait. */
        if (stacked->daemon.fd < 0 || stacked->daemon.cause == WIRE__CAUSE__UNREACHABLE)
            continue;
        send_report(stacked, launch, &receipt, 1, &watched, &ignored);
        if (watched)
            return true;
    }
    return false;
}

int map_stack_revert(const struct map_stack *stack, struct env *env, struct error *error)
{
    if (undo_revert_command(env, error) < 0)
        return -1;
    for (size_t i = stack->count; i-- > 0;) {
        struct undo_label label = undo_label(stack->maps[i].id);
        if (undo_revert_carried(env, label.text) < 0)
            return error_set(error, UNDO_DAMAGED, label.text);
    }
    return 0;
}

static int apply_common_rules(const struct map_stack *stack, size_t which, struct env *env,
                              bool *left_out, struct error *error)
{
    const struct map *maps[MAP_STACK_MAX_MAPS + 1];
    struct env_variable change;
    map_stack_list_maps(stack, maps);
    struct map_application application = {maps, stack->count, which, stack->maps[which].id,
                                          NULL, NULL};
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

int map_stack_apply_common(const char *ticket, struct env *env, bool *left_out, struct error *error)
{
    struct map_stack stack = {.taken_id = env_get(env, TAKEN_VARIABLE)};
    int result = -1;

    if (map_stack_fetch(&stack, ticket, env, error) < 0)
        goto out;
    if (undo_revert_command(env, error) < 0)
        goto out;
    for (size_t i = first_map_to_apply(&stack); i < stack.count; i++)
        if (apply_common_rules(&stack, i, env, left_out, error) < 0)
            goto out;
    for (size_t i = first_map_to_apply(&stack); i < stack.count; i++)
        if (!folders_make_common(stack.maps[i].map, env))
            *left_out = true;
    result = 0;
out:
    map_stack_release(&stack);
    return result;
}

void map_stack_release(struct map_stack *stack)
{
    for (size_t i = 0; i < stack->count; i++) {
        map_destroy(stack->maps[i].map);
        daemon_close(&stack->maps[i].daemon);
        buffer_release(&stack->maps[i].matched_scopes);
    }
    arena_release(&stack->arena);
    stack->count = 0;
}
