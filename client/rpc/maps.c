#include "client/rpc/maps.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/daemon_scope.h"
#include "client/rpc/dvm.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

static int add_maps(struct daemon daemon, struct buffer *maps, struct arena *arena,
                    struct error *error)
{
    if (daemon_open(&daemon, error) < 0)
        return 0;
    const Wire__Message *reply =
        daemon_ask(&daemon, BARE_MESSAGE(LIST, list), WIRE__MESSAGE__BODY_LISTING, 0, arena, error);
    /* One that ended meanwhile had no maps. */
    bool ended = !reply && daemon.fd < 0 && daemon_open(&daemon, &(struct error){0}) < 0;
    daemon_close(&daemon);
    if (!reply)
        return ended ? 0 : -1;
    size_t size = reply->listing->n_maps * sizeof(Wire__Summary *);
    return buffer_append(maps, reply->listing->maps, size) < 0 ? error_no_memory(error) : 0;
}

static int by_age(const void *left, const void *right)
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
    daemon_scope_list(&scopes);
    int result = add_maps(daemon_running(DAEMON_SITE, 0), &maps, arena, error);
    for (size_t at = 0; result == 0 && at < scopes.size; at += sizeof(uint64_t)) {
        uint64_t scope;
        memcpy(&scope, scopes.data + at, sizeof scope);
        result = add_maps(daemon_running(DAEMON_HOME, scope), &maps, arena, error);
    }
    Wire__Listing *listing = result == 0 ? arena_alloc(arena, sizeof *listing) : NULL;
    void *list = listing ? arena_copy(arena, maps.data, maps.size) : NULL;
    if (list) {
        wire__listing__init(listing);
        listing->maps = list;
        listing->n_maps = maps.size / sizeof(Wire__Summary *);
        qsort(list, listing->n_maps, sizeof(Wire__Summary *), by_age);
    } else if (result == 0) {
        error_no_memory(error);
    }
    buffer_release(&maps);
    buffer_release(&scopes);
    return list ? listing : NULL;
}

enum {
    UPDATE_TIMEOUT_MS = 30000,
    UPDATE_RETRY_MS = 10,
};

/* Several jobs on one node may use one name: the nearest map wins. */
static int look_up(const Wire__Listing *listing, const char *name, const struct env *env,
                   char text[TICKET_TEXT_SIZE], struct error *error)
{
    size_t found = 0;
    enum daemon_distance nearest = DAEMON_FOREIGN;
    for (size_t i = 0; i < listing->n_maps; i++) {
        const Wire__Summary *map = listing->maps[i];
        struct ticket ticket;
        if (ticket_parse(map->ticket, &ticket, error) < 0 ||
            (strcmp(ticket.id, name) != 0 &&
             (strcmp(map->name, name) != 0 || map->owner != geteuid())))
            continue;
        enum daemon_distance distance =
            ticket.origin.site ? DAEMON_FOREIGN : daemon_scope_distance(ticket.scope, env);
        if (distance > nearest)
            continue;
        found = distance == nearest ? found + 1 : 1;
        nearest = distance;
        text_copy(text, TICKET_TEXT_SIZE, map->ticket);
    }
    if (found == 1)
        return 0;
    return error_set(error,
                     found ? "several of your maps are named '%s'; give the id from rankenv list"
                           : "you have no map named '%s' on this node; rankenv list shows yours",
                     name);
}

static int open_ticket(struct map_handle *handle, const char *text, const struct env *env,
                       struct error *error)
{
    struct ticket ticket;
    if (!text || !*text)
        return error_set(error, "no map is named, and $" TICKET_VARIABLE
                                " has none; rankenv list shows yours");
    if (ticket_parse(text, &ticket, error) < 0)
        return -1;
    text_copy(handle->ticket, sizeof handle->ticket, text);
    handle->daemon = daemon_for_ticket(&ticket, env);
    dvm_announce_parent(&handle->daemon, &ticket, env);
    return 0;
}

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
    if (!name || !*name || ticket_like(name))
        return open_ticket(handle, name ? name : env_get(env, TICKET_VARIABLE), env, error);
    char ticket[TICKET_TEXT_SIZE] = "";
    struct arena arena = {0};
    const Wire__Listing *listing = maps_list(&arena, error);
    int result = listing && look_up(listing, name, env, ticket, error) == 0
                     ? open_ticket(handle, ticket, env, error)
                     : -!open_carried(handle, name, env, &arena);
    arena_release(&arena);
    return result;
}

/* Fetch, inspect and withdraw all hold just the map's name. */
static const Wire__Message *ask(struct map_handle *handle, Wire__Message__BodyCase kind,
                                Wire__Message__BodyCase expected, struct arena *arena,
                                struct error *error)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    Wire__Message *request = MESSAGE(FETCH, fetch, &name);
    request->body_case = kind;
    name.map = handle->ticket;
    const Wire__Message *reply =
        daemon_ask(&handle->daemon, request, expected, wire_timeout_ms(0), arena, error);
    if (!reply || (MESSAGE_IS(reply, STATUS) ? reply->status->summary : reply->contents->summary))
        return reply;
    error_set(error, "the daemon's answer doesn't say which map it is about");
    return NULL;
}

const Wire__Contents *maps_fetch(struct map_handle *handle, struct arena *arena,
                                 struct error *error)
{
    const Wire__Message *reply =
        ask(handle, WIRE__MESSAGE__BODY_FETCH, WIRE__MESSAGE__BODY_CONTENTS, arena, error);
    return reply ? reply->contents : NULL;
}

const Wire__Status *maps_inspect(struct map_handle *handle, struct arena *arena,
                                 struct error *error)
{
    const Wire__Message *reply =
        ask(handle, WIRE__MESSAGE__BODY_INSPECT, WIRE__MESSAGE__BODY_STATUS, arena, error);
    return reply ? reply->status : NULL;
}

const Wire__Status *maps_withdraw(struct map_handle *handle, struct arena *arena,
                                  struct error *error)
{
    const Wire__Message *reply =
        ask(handle, WIRE__MESSAGE__BODY_WITHDRAW, WIRE__MESSAGE__BODY_STATUS, arena, error);
    return reply ? reply->status : NULL;
}

/* A request that is sent again after a restart may find its own work done. */
static const Wire__Summary *find_done(struct map_handle *handle, const Wire__Update *update,
                                      struct arena *arena)
{
    struct error ignored;
    const Wire__Contents *now = maps_fetch(handle, arena, &ignored);
    handle->daemon.cause = WIRE__CAUSE__STALE;
    bool same = now && now->summary->version == update->base_version + 1 &&
                now->rules.len == update->rules.len &&
                memcmp(now->rules.data, update->rules.data, now->rules.len) == 0;
    return same ? now->summary : NULL;
}

const Wire__Summary *maps_replace(struct map_handle *handle, const struct map *map,
                                  uint32_t base_version, struct arena *arena, struct error *error)
{
    struct buffer encoded = {0};
    const Wire__Summary *summary = NULL;
    handle->daemon.cause = WIRE__CAUSE__REFUSED;
    if (map_encode(map, &encoded, error) == 0) {
        Wire__Update update = WIRE__UPDATE__INIT;
        update.map = handle->ticket;
        update.base_version = base_version;
        update.rules = message_bytes(&encoded);
        const Wire__Message *reply =
            daemon_ask(&handle->daemon, MESSAGE(UPDATE, update, &update),
                       WIRE__MESSAGE__BODY_SUMMARY, wire_timeout_ms(0), arena, error);
        if (reply)
            summary = reply->summary;
        else if (handle->daemon.cause == WIRE__CAUSE__STALE && handle->daemon.resent)
            summary = find_done(handle, &update, arena);
    }
    buffer_release(&encoded);
    return summary;
}

static const Wire__Summary *extend_once(struct map_handle *handle, const struct map *more,
                                        struct map **whole, struct arena *arena,
                                        struct error *error)
{
    struct arena fetched = {0};
    const Wire__Contents *contents = maps_fetch(handle, &fetched, error);
    const Wire__Summary *summary = NULL;
    *whole = contents ? map_decode(contents->rules.data, contents->rules.len, error) : NULL;
    if (*whole && map_supersede(*whole, more, NULL, 0, error) >= 0 &&
        map_extend(*whole, more, error) == 0)
        summary = maps_replace(handle, *whole, contents->summary->version, arena, error);
    arena_release(&fetched);
    return summary;
}

/* After a failed update: if another got in first, waits a little and says to try again. */
static bool was_overtaken(const struct map_handle *handle, int64_t deadline)
{
    if (handle->daemon.cause != WIRE__CAUSE__STALE || io_now_ms() > deadline)
        return false;
    io_sleep_ms(io_jitter_ms(UPDATE_RETRY_MS));
    return true;
}

const Wire__Summary *maps_extend(struct map_handle *handle, const struct map *more,
                                 struct map **result, struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + UPDATE_TIMEOUT_MS;
    const Wire__Summary *summary;
    do {
        struct map *whole;
        summary = extend_once(handle, more, &whole, arena, error);
        if (summary && result)
            *result = whole;
        else
            map_destroy(whole);
    } while (!summary && was_overtaken(handle, deadline));
    return summary;
}

const Wire__Summary *maps_overwrite(struct map_handle *handle, const struct map *map,
                                    struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + UPDATE_TIMEOUT_MS;
    const Wire__Summary *summary;
    do {
        struct arena inspected = {0};
        const Wire__Status *now = maps_inspect(handle, &inspected, error);
        summary = now ? maps_replace(handle, map, now->summary->version, arena, error) : NULL;
        arena_release(&inspected);
    } while (!summary && was_overtaken(handle, deadline));
    return summary;
}
