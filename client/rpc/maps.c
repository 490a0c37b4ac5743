/* No daemon knows the maps of another, so a name is looked up by listing all the daemons of this
 * node. An update names the version that it builds on, and is tried again if another came first. */
#include "client/rpc/maps.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/daemon_scope.h"
#include "client/rpc/dvm.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

enum {
    UPDATE_TIMEOUT_MS = 30000,
    UPDATE_RETRY_MS = 10,
};

/* Appends a Wire__Summary pointer for each map of one daemon. One that doesn't run has no maps. */
static int add_maps(struct daemon daemon, struct buffer *maps, struct arena *arena,
                    struct error *error)
{
    if (daemon_open(&daemon, error) < 0)
        return 0;
    const Wire__Message *reply =
        daemon_ask(&daemon, BARE_MESSAGE(LIST, list), WIRE__MESSAGE__BODY_LISTING, 0, arena, error);
    bool ended_meanwhile = false;
    if (!reply && daemon.fd < 0)
        ended_meanwhile = daemon_open(&daemon, &(struct error){0}) < 0;
    daemon_close(&daemon);
    if (ended_meanwhile)
        return 0;
    if (!reply)
        return -1;
    size_t size = reply->listing->n_maps * sizeof(Wire__Summary *);
    if (buffer_append(maps, reply->listing->maps, size) < 0)
        return error_no_memory(error);
    return 0;
}

static int compare_by_age(const void *left, const void *right)
{
    const Wire__Summary *a = *(Wire__Summary *const *)left;
    const Wire__Summary *b = *(Wire__Summary *const *)right;
    if (a->published_at != b->published_at)
        return a->published_at < b->published_at ? -1 : 1;
    return strcmp(a->ticket, b->ticket);
}

const Wire__Listing *maps_list(struct arena *arena, struct error *error)
{
    struct buffer maps = {0};
    struct buffer scopes = {0};
    const Wire__Listing *result = NULL;

    daemon_scope_list(&scopes);
    if (add_maps(daemon_running(DAEMON_SITE, 0), &maps, arena, error) < 0)
        goto out;
    for (size_t at = 0; at < scopes.size; at += sizeof(uint64_t)) {
        uint64_t scope;
        memcpy(&scope, scopes.data + at, sizeof scope);
        if (add_maps(daemon_running(DAEMON_HOME, scope), &maps, arena, error) < 0)
            goto out;
    }

    Wire__Listing *listing = arena_alloc(arena, sizeof *listing);
    void *summaries = arena_copy(arena, maps.data, maps.size);
    if (!listing || !summaries) {
        error_no_memory(error);
        goto out;
    }
    wire__listing__init(listing);
    listing->maps = summaries;
    listing->n_maps = maps.size / sizeof(Wire__Summary *);
    qsort(summaries, listing->n_maps, sizeof(Wire__Summary *), compare_by_age);
    result = listing;
out:
    buffer_release(&maps);
    buffer_release(&scopes);
    return result;
}

/* An id matches anyone's map, which only root is shown. A name matches only the user's own. */
static bool has_name_or_id(const Wire__Summary *map, const struct ticket *ticket, const char *name)
{
    if (strcmp(ticket->id, name) == 0)
        return true;
    return strcmp(map->name, name) == 0 && map->owner == geteuid();
}

/* Finds the ticket for a name or id. Several jobs on one node may use one name, and the map whose
 * daemon is nearest to this process wins. */
static int find_ticket(const char *name, const struct env *env, char text[TICKET_TEXT_SIZE],
                       struct arena *arena, struct error *error)
{
    const Wire__Listing *listing = maps_list(arena, error);
    if (!listing)
        return -1;
    size_t found = 0;
    enum daemon_distance nearest = DAEMON_FOREIGN;
    for (size_t i = 0; i < listing->n_maps; i++) {
        const Wire__Summary *map = listing->maps[i];
        struct ticket ticket;
        if (ticket_parse(map->ticket, &ticket, error) < 0)
            continue;
        if (!has_name_or_id(map, &ticket, name))
            continue;
        enum daemon_distance distance =
            ticket.origin.site ? DAEMON_FOREIGN : daemon_scope_distance(ticket.scope, env);
        if (distance > nearest)
            continue;
        found = distance == nearest ? found + 1 : 1;
        nearest = distance;
        text_copy(text, TICKET_TEXT_SIZE, map->ticket);
    }
    if (found == 0) {
        error_set(error, "you have no map named '%s' on this node", name);
        return error_set_hint(error, "rankenv list shows yours");
    }
    if (found > 1) {
        error_set(error, "several of your maps are named '%s'", name);
        return error_set_hint(error, "give the id from rankenv list");
    }
    return 0;
}

static int open_ticket(struct map_handle *handle, const char *text, const struct env *env,
                       struct error *error)
{
    struct ticket ticket;
    if (!text || !*text) {
        error_set(error, "no map is named, and $" TICKET_VARIABLE " has none");
        return error_set_hint(error, "rankenv list shows yours");
    }
    if (ticket_parse(text, &ticket, error) < 0)
        return -1;
    text_copy(handle->ticket, sizeof handle->ticket, text);
    handle->daemon = daemon_for_ticket(&ticket, env);
    dvm_announce_parent(&handle->daemon, &ticket, env);
    return 0;
}

/* Opens the map that `env` carries, which may be another node's, if it has this name or id. */
static bool open_carried(struct map_handle *handle, const char *name, const struct env *env,
                         struct arena *arena)
{
    struct error ignored;
    struct ticket ticket;
    if (open_ticket(handle, env_get(env, TICKET_VARIABLE), env, &ignored) < 0)
        return false;
    if (ticket_parse(handle->ticket, &ticket, &ignored) == 0 && strcmp(ticket.id, name) == 0)
        return true;
    const Wire__Status *status = maps_inspect(handle, arena, &ignored);
    daemon_close(&handle->daemon);
    return status && strcmp(status->summary->name, name) == 0;
}

int maps_open(struct map_handle *handle, const char *name, const struct env *env,
              struct error *error)
{
    handle->daemon.fd = -1;
    if (!name)
        return open_ticket(handle, env_get(env, TICKET_VARIABLE), env, error);
    if (!*name || ticket_has_prefix(name))
        return open_ticket(handle, name, env, error);

    char ticket[TICKET_TEXT_SIZE] = "";
    struct arena arena = {0};
    int result = -1;
    if (find_ticket(name, env, ticket, &arena, error) == 0)
        result = open_ticket(handle, ticket, env, error);
    else if (open_carried(handle, name, env, &arena))
        result = 0;
    arena_release(&arena);
    return result;
}

/* Sends a fetch, an inspect or a withdraw. All three have the same body, which names the map. */
static const Wire__Message *ask_about_map(struct map_handle *handle, Wire__Message__BodyCase kind,
                                          Wire__Message__BodyCase expected, struct arena *arena,
                                          struct error *error)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    Wire__Message *request = MESSAGE(FETCH, fetch, &name);
    request->body_case = kind;
    name.map = handle->ticket;
    const Wire__Message *reply =
        daemon_ask(&handle->daemon, request, expected, wire_timeout_ms(0), arena, error);
    if (!reply)
        return NULL;
    const Wire__Summary *summary =
        MESSAGE_IS(reply, STATUS) ? reply->status->summary : reply->contents->summary;
    if (!summary) {
        error_set(error, "the daemon's answer doesn't say which map it is about");
        return NULL;
    }
    return reply;
}

const Wire__Contents *maps_fetch(struct map_handle *handle, struct arena *arena,
                                 struct error *error)
{
    const Wire__Message *reply = ask_about_map(handle, WIRE__MESSAGE__BODY_FETCH,
                                               WIRE__MESSAGE__BODY_CONTENTS, arena, error);
    return reply ? reply->contents : NULL;
}

const Wire__Status *maps_inspect(struct map_handle *handle, struct arena *arena,
                                 struct error *error)
{
    const Wire__Message *reply = ask_about_map(handle, WIRE__MESSAGE__BODY_INSPECT,
                                               WIRE__MESSAGE__BODY_STATUS, arena, error);
    return reply ? reply->status : NULL;
}

const Wire__Status *maps_withdraw(struct map_handle *handle, struct arena *arena,
                                  struct error *error)
{
    const Wire__Message *reply = ask_about_map(handle, WIRE__MESSAGE__BODY_WITHDRAW,
                                               WIRE__MESSAGE__BODY_STATUS, arena, error);
    return reply ? reply->status : NULL;
}

/* An update that is sent again after a restart is refused as stale if its first copy was carried
 * out. Returns the summary if the current version is just what the update would have made. */
static const Wire__Summary *find_applied_update(struct map_handle *handle,
                                                const Wire__Update *update, struct arena *arena)
{
    struct error ignored;
    const Wire__Contents *now = maps_fetch(handle, arena, &ignored);
    handle->daemon.cause = WIRE__CAUSE__STALE; /* the fetch has overwritten it */
    if (!now || now->summary->version != update->base_version + 1)
        return NULL;
    if (now->rules.len != update->rules.len)
        return NULL;
    if (memcmp(now->rules.data, update->rules.data, now->rules.len) != 0)
        return NULL;
    return now->summary;
}

const Wire__Summary *maps_replace(struct map_handle *handle, const struct map *map,
                                  uint32_t base_version, struct arena *arena, struct error *error)
{
    struct buffer encoded = {0};
    const Wire__Summary *summary = NULL;
    handle->daemon.cause = WIRE__CAUSE__REFUSED;
    if (map_encode(map, &encoded, error) < 0)
        goto out;

    Wire__Update update = WIRE__UPDATE__INIT;
    update.map = handle->ticket;
    update.base_version = base_version;
    update.rules = message_bytes(&encoded);
    const Wire__Message *reply =
        daemon_ask(&handle->daemon, MESSAGE(UPDATE, update, &update), WIRE__MESSAGE__BODY_SUMMARY,
                   wire_timeout_ms(0), arena, error);
    if (reply)
        summary = reply->summary;
    else if (handle->daemon.cause == WIRE__CAUSE__STALE && handle->daemon.resent)
        summary = find_applied_update(handle, &update, arena);
out:
    buffer_release(&encoded);
    return summary;
}

static const Wire__Summary *extend_once(struct map_handle *handle, const struct map *more,
                                        struct map **result, struct arena *arena,
                                        struct error *error)
{
    struct arena fetched = {0};
    struct map *whole = NULL;
    const Wire__Summary *summary = NULL;

    const Wire__Contents *contents = maps_fetch(handle, &fetched, error);
    if (!contents)
        goto out;
    whole = map_decode(contents->rules.data, contents->rules.len, error);
    if (!whole)
        goto out;
    if (map_merge(whole, more, error) < 0)
        goto out;
    summary = maps_replace(handle, whole, contents->summary->version, arena, error);
    if (summary && result) {
        *result = whole;
        whole = NULL;
    }
out:
    map_destroy(whole);
    arena_release(&fetched);
    return summary;
}

static const Wire__Summary *overwrite_once(struct map_handle *handle, const struct map *map,
                                           struct arena *arena, struct error *error)
{
    struct arena inspected = {0};
    const Wire__Summary *summary = NULL;
    const Wire__Status *now = maps_inspect(handle, &inspected, error);
    if (now)
        summary = maps_replace(handle, map, now->summary->version, arena, error);
    arena_release(&inspected);
    return summary;
}

/* Whether an update failed only because another came first, and there is time to try again. */
static bool should_retry_update(const struct map_handle *handle, int64_t deadline)
{
    return handle->daemon.cause == WIRE__CAUSE__STALE && io_now_ms() <= deadline;
}

const Wire__Summary *maps_extend(struct map_handle *handle, const struct map *more,
                                 struct map **result, struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + UPDATE_TIMEOUT_MS;
    for (;;) {
        const Wire__Summary *summary = extend_once(handle, more, result, arena, error);
        if (summary || !should_retry_update(handle, deadline))
            return summary;
        io_sleep_ms(io_jitter_ms(UPDATE_RETRY_MS));
    }
}

const Wire__Summary *maps_overwrite(struct map_handle *handle, const struct map *map,
                                    struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + UPDATE_TIMEOUT_MS;
    for (;;) {
        const Wire__Summary *summary = overwrite_once(handle, map, arena, error);
        if (summary || !should_retry_update(handle, deadline))
            return summary;
        io_sleep_ms(io_jitter_ms(UPDATE_RETRY_MS));
    }
}
