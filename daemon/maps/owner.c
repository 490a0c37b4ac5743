#include "daemon/maps/owner.h"

#include <string.h>
#include <time.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/net/link.h"
#include "daemon/site/state.h"
#include "proto/map/map.h"
#include "proto/util/program.h"

static int check_rules(uid_t user, const ProtobufCBinaryData *rules, struct error *error)
{
    if (rules->len == 0)
        return error_set(error, "the request holds no map");
    if (rules->len > MAP_MAX_BYTES)
        return error_set(error, "a map of %zu bytes is over the limit of 16 MiB", rules->len);
    return quota_check(user, RESOURCE_BYTES, rules->len, error);
}

static int check_name(uid_t user, const char *name, struct error *error)
{
    if (strlen(name) > WIRE_MAX_NAME_LENGTH)
        return error_set(error, "a map's name has at most %d bytes", WIRE_MAX_NAME_LENGTH);
    for (const char *next = name; *next; next++)
        if ((unsigned char)*next <= ' ' || *next == 0x7f)
            return error_set(error, "a map's name has no spaces or control characters");
    if (*name == '-' || ticket_like(name))
        return error_set(error, "'%s' would be taken for %s; choose another name", name,
                         *name == '-' ? "an option" : "a ticket");
    if (*name && store_find_named(user, name))
        return error_set(error, "you already have a map named '%s'; update or withdraw it", name);
    return 0;
}

static int check_publish(const struct request *request, struct error *error)
{
    const Wire__Publish *publish = request->message->publish;
    struct ticket outer;
    if (node.kind == DAEMON_CACHE)
        return error_set(error, "this daemon only holds copies");
    if (publish->held && connection_is_kept(request->connection))
        return error_set(error, "this connection already watches a map");
    if (publish->site_rules.len > (node.kind == DAEMON_SITE ? 0 : SITE_RULES_MAX_BYTES))
        return error_set(error, "this daemon doesn't take these site rules");
    if (*publish->outer && ticket_parse(publish->outer, &outer, error) < 0)
        return -1;
    if (check_name(request->user, publish->name, error) < 0 ||
        check_rules(request->user, &publish->rules, error) < 0)
        return -1;
    return quota_check(request->user, RESOURCE_MAPS, 1, error);
}

static struct published *create(const struct request *request, struct error *error)
{
    const Wire__Publish *publish = request->message->publish;
    struct ticket ticket = {.scope = node.scope};
    char text[TICKET_TEXT_SIZE];
    if (ticket_new_id(ticket.id, error) < 0 ||
        link_listen(node.kind == DAEMON_SITE ? NULL : publish->reach, &ticket.origin, error) < 0)
        return NULL;
    ticket_format(&ticket, text);

    struct published *map =
        store_create(ticket.id, request->user, text, publish->name, publish->outer);
    map->rules = blob_create(map->owner, 1, &publish->rules);
    map->site_rules = blob_create(map->owner, 0, &publish->site_rules);
    map->held = publish->held;
    /* Rounded up: the clock counts whole seconds, and a map must last its full time. */
    map->expires_at = publish->ttl_seconds ? map->published_at + publish->ttl_seconds + 1 : 0;
    /* A publisher in a container may count pids differently; then its job is not followed. */
    if (publish->job && store_job_runs(publish->job)) {
        map->job.pid = publish->job->pid;
        map->job.start_ticks = publish->job->start_ticks;
    }
    if (state_save(map, error) == 0)
        return map;
    store_discard(map);
    return NULL;
}

static void reply_summary(struct request *request, const struct published *map)
{
    Wire__Summary summary;
    store_fill_summary(map, &summary);
    request_reply(request, MESSAGE(SUMMARY, summary, &summary));
}

void owner_publish(struct request *request)
{
    struct error error;
    struct published *map = check_publish(request, &error) < 0 ? NULL : create(request, &error);
    if (!map) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    store_add(map);
    if (map->held)
        store_watch(map, request->connection, true);
    log_line(map->held ? LOG_DEBUG : LOG_INFO, "uid %u published map %s (%zu bytes)", map->owner,
             map->id, map->rules->size);
    reply_summary(request, map);
}

static int replace_rules(struct published *map, const ProtobufCBinaryData *rules,
                         struct error *error)
{
    struct blob *old = map->rules;
    map->rules = blob_create(map->owner, old->version + 1, rules);
    map->used_at = time(NULL);
    ledger_unpin(&map->ledger);
    if (state_save(map, error) < 0) {
        blob_drop(map->rules);
        map->rules = old;
        return -1;
    }
    blob_drop(old);
    return 0;
}

void owner_update(struct request *request, struct published *map)
{
    const Wire__Update *update = request->message->update;
    struct error error;
    if (update->base_version != map->rules->version) {
        request_fail(request, WIRE__CAUSE__STALE, "the map went from version %u to %u meanwhile",
                     update->base_version, map->rules->version);
    } else if (check_rules(map->owner, &update->rules, &error) < 0 ||
               replace_rules(map, &update->rules, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
    } else {
        log_line(LOG_INFO, "uid %u made version %u of map %s", map->owner, map->rules->version,
                 map->id);
        reply_summary(request, map);
    }
}

void owner_fetch(struct request *request, struct published *map)
{
    Wire__Summary summary;
    Wire__Contents contents = WIRE__CONTENTS__INIT;
    store_fill_summary(map, &summary);
    contents.summary = &summary;
    contents.rules = blob_bytes(map->rules);
    contents.site_rules = blob_bytes(store_site_rules(map));
    request_reply_sharing(request, MESSAGE(CONTENTS, contents, &contents), map->rules);
}

void owner_site_rules(struct request *request)
{
    Wire__Contents contents = WIRE__CONTENTS__INIT;
    contents.site_rules = blob_bytes(store_site_rules(NULL));
    request_reply(request, MESSAGE(CONTENTS, contents, &contents));
}

void owner_inspect(struct request *request, struct published *map)
{
    struct arena arena = {0};
    Wire__Summary summary;
    Wire__Status status = WIRE__STATUS__INIT;
    store_fill_summary(map, &summary);
    status.summary = &summary;
    ledger_describe(&map->ledger, map->rules->version, &status, &arena);
    request_reply(request, MESSAGE(STATUS, status, &status));
    arena_release(&arena);
}

void owner_withdraw(struct request *request, struct published *map)
{
    /* Off the disk before the answer leaves, or a crash could bring it back. */
    state_remove(map);
    owner_inspect(request, map);
    store_end(map, request->user == map->owner ? "it was withdrawn" : "root withdrew it");
}

void owner_watch(struct request *request, struct published *map)
{
    if (connection_is_kept(request->connection)) {
        request_fail(request, WIRE__CAUSE__REFUSED, "this connection already watches a map");
        return;
    }
    store_watch(map, request->connection, request->message->watch->hold && map->held);
    request_reply(request, BARE_MESSAGE(DONE, done));
}

void owner_list(struct request *request)
{
    struct arena arena = {0};
    Wire__Listing listing = WIRE__LISTING__INIT;
    listing.maps =
        check_oom(arena_alloc(&arena, quota_total(RESOURCE_MAPS) * sizeof(Wire__Summary *)));
    size_t cursor = 0;
    for (const struct published *map; (map = store_next(&cursor));) {
        if (map->owner != request->user && request->user != 0)
            continue;
        Wire__Summary *summary = check_oom(arena_alloc(&arena, sizeof *summary));
        store_fill_summary(map, summary);
        listing.maps[listing.n_maps++] = summary;
    }
    request_reply(request, MESSAGE(LISTING, listing, &listing));
    arena_release(&arena);
}
