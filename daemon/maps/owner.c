/* Other requests are served while a map is being saved. They see the map as it was, and further
 * updates of it wait their turn. A map may also end during a save. The publish or update then
 * counts as having come first, as it does on the disk. */
#include "daemon/maps/owner.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/net/link.h"
#include "proto/map/map.h"
#include "proto/util/process.h"
#include "proto/util/program.h"

#define ALREADY_WATCHING "this connection already watches a map"

enum {
    ASCII_DELETE = 0x7f
};

struct pending_publish {
    struct request *request;
    struct published_map *map;
};

struct pending_update {
    struct request *request;
    struct blob *rules; /* their version is one more than the one that they are based on */
    STAILQ_ENTRY(pending_update) queue;
};

static int check_rules(uid_t user, const ProtobufCBinaryData *rules, struct error *error)
{
    if (rules->len == 0)
        return error_set(error, "the request holds no map");
    if (rules->len > MAP_MAX_BYTES)
        return error_set(error, "a map of %zu bytes is over the limit of 16 MiB", rules->len);
    return quota_check(user, RESOURCE_BYTES, rules->len, error);
}

/* The request's rules are already charged to the user as a blob, and must not count twice. */
static struct request *defer_uncharged(struct request *request)
{
    request->size = 0;
    return request_defer(request);
}

static void reply_summary(struct request *request, const struct published_map *map)
{
    Wire__Summary summary;
    store_fill_summary(map, &summary);
    request_reply(request, MESSAGE(SUMMARY, summary, &summary));
}

/* Publishing */

static int check_name(uid_t user, const char *name, struct error *error)
{
    if (strlen(name) > WIRE_MAX_NAME_LENGTH)
        return error_set(error, "a map's name has at most %d bytes", WIRE_MAX_NAME_LENGTH);
    for (const char *next = name; *next; next++)
        if ((unsigned char)*next <= ' ' || *next == ASCII_DELETE)
            return error_set(error, "a map's name has no spaces or control characters");
    if (*name == '-' || ticket_has_prefix(name)) {
        error_set(error, "'%s' would be taken for %s", name,
                  *name == '-' ? "an option" : "a ticket");
        return error_set_hint(error, "choose another name");
    }
    if (*name && store_name_is_taken(user, name)) {
        error_set(error, "you already have a map named '%s'", name);
        return error_set_hint(error, "update or withdraw it");
    }
    return 0;
}

static int check_publish(const struct request *request, struct error *error)
{
    const Wire__Publish *publish = request->message->publish;
    size_t max_site_rules = node.kind == DAEMON_SITE ? 0 : SITE_RULES_MAX_BYTES;
    struct ticket outer;
    if (node.kind == DAEMON_CACHE)
        return error_set(error, "this daemon only holds copies");
    if (publish->held && connection_is_kept(request->connection))
        return error_set(error, ALREADY_WATCHING);
    if (publish->site_rules.len > max_site_rules)
        return error_set(error, "this daemon doesn't take these site rules");
    if (*publish->outer && ticket_parse(publish->outer, &outer, error) < 0)
        return -1;
    if (check_name(request->user, publish->name, error) < 0)
        return -1;
    if (check_rules(request->user, &publish->rules, error) < 0)
        return -1;
    return quota_check(request->user, RESOURCE_MAPS, 1, error);
}

/* A publisher in a PID namespace of its own counts pids differently, so its job is looked for among
 * itself and its ancestors. Where hidepid hides those, `job` is left empty: the same number would
 * be a stranger here, whose end would end the map. */
static void find_job(const struct request *request, Wire__Process *job)
{
    const Wire__Publish *publish = request->message->publish;
    struct process process = {.parent = request->peer.pid};
    while (process_read(process.parent, &process)) {
        if (process.start_ticks == publish->job->start_ticks &&
            process_own_pid(process.pid) == (pid_t)publish->job->pid) {
            job->pid = (uint32_t)process.pid;
            job->start_ticks = process.start_ticks;
            return;
        }
    }
    bool counts_as_we_do = !publish->sender || (pid_t)publish->sender == request->peer.pid;
    if (counts_as_we_do && store_job_runs(publish->job)) {
        job->pid = publish->job->pid;
        job->start_ticks = publish->job->start_ticks;
    }
}

/* Returns NULL if the request is refused, or the daemon can't be made reachable. */
static struct published_map *create_map(const struct request *request, struct error *error)
{
    const Wire__Publish *publish = request->message->publish;
    const Wire__Reach *reach = node.kind == DAEMON_SITE ? NULL : publish->reach;
    struct ticket ticket = {.scope = node.scope};
    char text[TICKET_TEXT_SIZE];
    if (check_publish(request, error) < 0)
        return NULL;
    if (ticket_new_id(ticket.id, error) < 0)
        return NULL;
    if (link_listen(reach, &ticket.origin, error) < 0)
        return NULL;
    ticket_format(&ticket, text);

    struct published_map *map =
        store_create(ticket.id, request->user, text, publish->name, publish->outer);
    map->rules = blob_create(map->owner, 1, &publish->rules);
    map->site_rules = blob_create(map->owner, 0, &publish->site_rules);
    map->held = publish->held;
    /* Rounded up: the clock counts whole seconds, and a map must last its full time. */
    if (publish->ttl_seconds)
        map->expires_at = map->published_at + publish->ttl_seconds + 1;
    if (publish->job)
        find_job(request, &map->job);
    return map;
}

static void on_publish_saved(void *arg, const struct error *error)
{
    struct pending_publish *pending = arg;
    struct request *request = pending->request;
    struct published_map *map = pending->map;
    free(pending);

    if (error) {
        if (!map->end_reason)
            store_end(map, "it could not be saved");
        request_fail_with(request, WIRE__CAUSE__REFUSED, error);
        return;
    }
    map->unsaved = false;
    log_line(map->held ? LOG_DEBUG : LOG_INFO, "uid %u published map %s (%zu bytes)", map->owner,
             map->id, map->rules->size);
    reply_summary(request, map);
}

void owner_publish(struct request *request)
{
    struct error error;
    struct published_map *map = create_map(request, &error);
    if (!map) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    map->unsaved = true;
    store_add(map);
    /* Before the save, because the connection may close during it. */
    if (map->held)
        store_watch(map, request->connection, true);

    struct pending_publish *pending = xcalloc(1, sizeof *pending);
    *pending = (struct pending_publish){.request = defer_uncharged(request), .map = map};
    store_save(map, NULL, on_publish_saved, pending);
}

/* Updating */

static store_saved_fn on_update_saved;

static void fail_as_stale(struct request *request, uint32_t base_version,
                          const struct published_map *map)
{
    request_fail(request, WIRE__CAUSE__STALE, "the map went from version %u to %u meanwhile",
                 base_version, map->rules->version);
}

/* Frees the map's first update, and returns its request for the caller to answer. */
static struct request *remove_first_update(struct published_map *map)
{
    struct pending_update *update = STAILQ_FIRST(&map->updates);
    struct request *request = update->request;
    STAILQ_REMOVE_HEAD(&map->updates, queue);
    blob_drop(update->rules);
    free(update);
    return request;
}

/* Starts to save the first update that can still succeed, and fails those before it. */
static void save_next_update(struct published_map *map)
{
    while (!STAILQ_EMPTY(&map->updates)) {
        struct blob *rules = STAILQ_FIRST(&map->updates)->rules;
        uint32_t base_version = rules->version - 1;
        if (map->end_reason) {
            struct error error;
            error_set(&error, "%s has no map %s", node.host, map->id);
            error_set_hint(&error, "publish it again");
            request_fail_with(remove_first_update(map), WIRE__CAUSE__NO_SUCH_MAP, &error);
        } else if (base_version != map->rules->version) {
            fail_as_stale(remove_first_update(map), base_version, map);
        } else {
            store_save(map, rules, on_update_saved, map);
            return;
        }
    }
}

static void switch_to_version(struct published_map *map, struct blob *rules)
{
    blob_replace(&map->rules, rules);
    ledger_unpin(&map->ledger);
    log_line(LOG_INFO, "uid %u made version %u of map %s", map->owner, rules->version, map->id);
    /* The save had to keep the previous version, since a launch could begin with it meanwhile. Now
     * we know which versions are needed, and the others' values should not stay on the disk. */
    if (!map->end_reason)
        store_save(map, NULL, NULL, NULL);
}

static void on_update_saved(void *arg, const struct error *error)
{
    struct published_map *map = arg;
    if (error) {
        request_fail_with(remove_first_update(map), WIRE__CAUSE__REFUSED, error);
    } else {
        switch_to_version(map, STAILQ_FIRST(&map->updates)->rules);
        reply_summary(remove_first_update(map), map);
    }
    save_next_update(map);
}

void owner_update(struct request *request, struct published_map *map)
{
    const Wire__Update *update = request->message->update;
    struct error error;
    if (update->base_version != map->rules->version) {
        fail_as_stale(request, update->base_version, map);
        return;
    }
    if (check_rules(map->owner, &update->rules, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    map->used_at = time(NULL);

    struct pending_update *pending = xcalloc(1, sizeof *pending);
    pending->rules = blob_create(map->owner, update->base_version + 1, &update->rules);
    pending->request = defer_uncharged(request);
    bool is_first = STAILQ_EMPTY(&map->updates);
    STAILQ_INSERT_TAIL(&map->updates, pending, queue);
    if (is_first)
        save_next_update(map);
}

/* The other requests */

void owner_fetch(struct request *request, struct published_map *map)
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

void owner_inspect(struct request *request, struct published_map *map)
{
    store_reply_status(request, map);
}

void owner_withdraw(struct request *request, struct published_map *map)
{
    const char *why = request->user == map->owner ? "it was withdrawn" : "root withdrew it";
    store_withdraw(map, request, why);
}

void owner_watch(struct request *request, struct published_map *map)
{
    if (connection_is_kept(request->connection)) {
        request_fail(request, WIRE__CAUSE__REFUSED, ALREADY_WATCHING);
        return;
    }
    store_watch(map, request->connection, request->message->watch->hold && map->held);
    request_reply(request, BARE_MESSAGE(DONE, done));
}

void owner_list(struct request *request)
{
    struct arena arena = {0};
    Wire__Listing listing = WIRE__LISTING__INIT;
    size_t max_count = quota_total(RESOURCE_MAPS);
    listing.maps = check_oom(arena_alloc(&arena, max_count * sizeof(Wire__Summary *)));

    size_t cursor = 0;
    const struct published_map *map;
    while ((map = store_next(&cursor))) {
        if (map->owner != request->user && request->user != 0)
            continue;
        Wire__Summary *summary = check_oom(arena_alloc(&arena, sizeof *summary));
        store_fill_summary(map, summary);
        listing.maps[listing.n_maps++] = summary;
    }
    request_reply(request, MESSAGE(LISTING, listing, &listing));
    arena_release(&arena);
}
