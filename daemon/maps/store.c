/* A map is freed only in the callback of its removal. The backend finishes that after every save
 * that was asked for earlier, so no save's callback can meet a freed map. */
#include "daemon/maps/store.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* How long a map with no time limit may go unused. */
    MAX_UNUSED_SECONDS = 7 * 24 * 3600,
    /* After a restart, how long a held map waits for its rankenv run to connect again. */
    MAX_UNHELD_SECONDS = 30,
    /* How often a map's job is looked for, where the kernel has no pidfd. */
    JOB_POLL_SECONDS = 5,
};

struct map_watcher {
    struct published_map *map;
    struct connection *connection;
    bool holds;
    LIST_ENTRY(map_watcher) list;
};

struct map_removal {
    struct published_map *map;
    struct request *withdrawal; /* deferred; NULL if the map ended by itself */
};

static struct table maps_by_id;
static struct table maps_by_name; /* the key is "UID NAME" */
static struct blob *site_rules;
static const struct store_backend *backend;

/* Expiry */

bool store_job_runs(const Wire__Process *job)
{
    struct process process;
    pid_t pid = (pid_t)job->pid;
    if (pid <= 0)
        return false;
    if (process_read(pid, &process))
        return process.start_ticks == job->start_ticks;
    /* Under hidepid, all that can be learnt of another user's process is that it exists. */
    return kill(pid, 0) < 0 && errno == EPERM;
}

static int64_t expiry_time(const struct published_map *map)
{
    return map->expires_at ? map->expires_at : map->used_at + MAX_UNUSED_SECONDS;
}

static void start_expiry_timer(struct published_map *map)
{
    int64_t seconds = map->held ? MAX_UNHELD_SECONDS : expiry_time(map) - time(NULL);
    bool must_poll_job = map->job.pid && !map->job_end;
    if (must_poll_job && seconds > JOB_POLL_SECONDS)
        seconds = store_job_runs(&map->job) ? JOB_POLL_SECONDS : 0;
    timer_start(map->expiry_timer, seconds * 1000);
}

static void check_expiry(evutil_socket_t unused, short what, void *arg)
{
    struct published_map *map = arg;
    /* While a connection holds the map, store_watch has stopped this timer. */
    if (map->held)
        store_end(map, "its rankenv run did not come back");
    else if (map->job.pid && !store_job_runs(&map->job))
        store_end(map, "its job ended");
    else if (time(NULL) < expiry_time(map))
        start_expiry_timer(map);
    else if (map->expires_at)
        store_end(map, "its time is up");
    else
        store_end(map, "it went unused for seven days");
}

static void on_job_end(evutil_socket_t fd, short what, void *map)
{
    store_end(map, "its job ended");
}

/* If this sets up no event, the expiry timer polls the job. */
static void watch_job(struct published_map *map)
{
    int fd = (int)syscall(SYS_pidfd_open, map->job.pid, 0);
    if (fd < 0)
        return;
    /* Checked with the pidfd open, so that it can't be a later process with the same pid. */
    if (!store_job_runs(&map->job)) {
        close(fd);
        return;
    }
    map->job_end = check_oom(event_new(node.base, fd, EV_READ, on_job_end, map));
    event_add(map->job_end, NULL);
}

static void stop_expiry(struct published_map *map)
{
    event_free(map->expiry_timer);
    if (!map->job_end)
        return;
    int fd = event_get_fd(map->job_end);
    event_free(map->job_end);
    close(fd);
}

/* Watchers */

static void on_watcher_closed(void *arg)
{
    struct map_watcher *watcher = arg;
    LIST_REMOVE(watcher, list);
    if (watcher->holds)
        store_end(watcher->map, "its rankenv run ended");
    free(watcher);
}

void store_watch(struct published_map *map, struct connection *connection, bool holds)
{
    struct map_watcher *watcher = xcalloc(1, sizeof *watcher);
    *watcher = (struct map_watcher){.map = map, .connection = connection, .holds = holds};
    LIST_INSERT_HEAD(&map->watchers, watcher, list);
    connection_keep(connection, on_watcher_closed, watcher);
    if (holds)
        evtimer_del(map->expiry_timer);
}

bool store_is_watched(const struct published_map *map)
{
    return !LIST_EMPTY(&map->watchers);
}

void store_send_alarm(const struct published_map *map, Wire__Alarm *alarm)
{
    const struct map_watcher *watcher;
    for (watcher = LIST_FIRST(&map->watchers); watcher; watcher = LIST_NEXT(watcher, list))
        connection_notify(watcher->connection, MESSAGE(ALARM, alarm, alarm));
}

static void drop_watchers(struct published_map *map)
{
    struct map_watcher *next;
    for (struct map_watcher *watcher = LIST_FIRST(&map->watchers); watcher; watcher = next) {
        next = LIST_NEXT(watcher, list);
        connection_keep(watcher->connection, NULL, NULL);
        free(watcher);
    }
    LIST_INIT(&map->watchers);
}

/* A map's life */

static char *make_name_key(uid_t user, const char *name)
{
    return xasprintf("%u %s", user, name);
}

struct published_map *store_create(const char *id, uid_t owner, const char *ticket,
                                   const char *name, const char *outer)
{
    struct published_map *map = xcalloc(1, sizeof *map);
    text_copy(map->id, sizeof map->id, id);
    map->owner = owner;
    map->ticket = xstrdup(ticket);
    map->name = xstrdup(name);
    map->name_key = *name ? make_name_key(owner, name) : NULL;
    map->outer = xstrdup(outer);
    map->published_at = time(NULL);
    map->used_at = map->published_at;
    wire__process__init(&map->job);
    STAILQ_INIT(&map->updates);
    return map;
}

void store_discard(struct published_map *map)
{
    ledger_release(&map->ledger);
    store_charge(map);
    blob_drop(map->rules);
    blob_drop(map->site_rules);
    free(map->ticket);
    free(map->name);
    free(map->name_key);
    free(map->outer);
    free(map);
}

void store_add(struct published_map *map)
{
    check_oom_status(table_put(&maps_by_id, map->id, map));
    if (map->name_key)
        check_oom_status(table_put(&maps_by_name, map->name_key, map));
    quota_charge(map->owner, RESOURCE_MAPS, 1);
    store_charge(map);
    node_hold();
    map->expiry_timer = timer_new(check_expiry, map);
    if (map->job.pid)
        watch_job(map);
    start_expiry_timer(map);
}

void store_set_backend(const struct store_backend *new_backend)
{
    backend = new_backend;
}

void store_save(const struct published_map *map, struct blob *new_rules, store_saved_fn *done,
                void *arg)
{
    if (backend)
        backend->save(map, new_rules, done, arg);
    else if (done)
        done(arg, NULL);
}

void store_journal(struct published_map *map, const struct launch *launch,
                   const Wire__Report *report)
{
    if (backend)
        backend->journal(map, launch, report);
}

static void on_map_removed(void *arg)
{
    struct map_removal *removal = arg;
    struct published_map *map = removal->map;
    if (removal->withdrawal)
        store_reply_status(removal->withdrawal, map);
    if (!map->unsaved)
        log_line(map->held ? LOG_DEBUG : LOG_INFO, "map %s of uid %u ended: %s", map->id,
                 map->owner, map->end_reason);
    store_discard(map);
    free(removal);
    node_release();
}

static void end_map(struct published_map *map, struct request *withdrawal, const char *why)
{
    map->end_reason = why;
    if (map->recorder)
        map->recorder->on_end(map->recorder);
    map->recorder = NULL;
    drop_watchers(map);
    stop_expiry(map);
    table_remove(&maps_by_id, map->id);
    /* Two maps that were loaded from disk may have the same name, and the other may be indexed. */
    if (map->name_key && table_get(&maps_by_name, map->name_key) == map)
        table_remove(&maps_by_name, map->name_key);
    quota_charge(map->owner, RESOURCE_MAPS, -1);

    struct map_removal *removal = xcalloc(1, sizeof *removal);
    *removal = (struct map_removal){.map = map, .withdrawal = withdrawal};
    if (backend)
        backend->remove(map, on_map_removed, removal);
    else
        on_map_removed(removal);
}

void store_end(struct published_map *map, const char *why)
{
    end_map(map, NULL, why);
}

void store_withdraw(struct published_map *map, struct request *request, const char *why)
{
    end_map(map, request_defer(request), why);
}

/* Finding and describing maps */

static struct published_map *only_if_saved(struct published_map *map)
{
    return map && !map->unsaved ? map : NULL;
}

static struct published_map *find_by_name_or_id(uid_t user, const char *name)
{
    char *key = make_name_key(user, name);
    struct published_map *map = table_get(&maps_by_name, key);
    free(key);
    return map ? map : table_get(&maps_by_id, name);
}

struct published_map *store_find(const char *id)
{
    return only_if_saved(table_get(&maps_by_id, id));
}

struct published_map *store_find_named(uid_t user, const char *name)
{
    return only_if_saved(find_by_name_or_id(user, name));
}

bool store_name_is_taken(uid_t user, const char *name)
{
    return find_by_name_or_id(user, name) != NULL;
}

struct published_map *store_next(size_t *cursor)
{
    struct published_map *map = table_next(&maps_by_id, cursor);
    while (map && map->unsaved)
        map = table_next(&maps_by_id, cursor);
    return map;
}

void store_charge(struct published_map *map)
{
    int64_t change = (int64_t)map->ledger.bytes - (int64_t)map->charged_bytes;
    quota_charge(map->owner, RESOURCE_BYTES, change);
    map->charged_bytes = map->ledger.bytes;
}

void store_fill_summary(const struct published_map *map, Wire__Summary *summary)
{
    wire__summary__init(summary);
    summary->ticket = map->ticket;
    summary->name = map->name;
    summary->version = map->rules->version;
    summary->owner = map->owner;
    summary->outer = map->outer;
    summary->bytes = map->rules->size;
    summary->published_at = map->published_at;
    summary->expires_at = map->expires_at;
    summary->held = map->held;
    summary->ends_with_job = map->job.pid != 0;
    summary->launches = map->ledger.total;
}

void store_reply_status(struct request *request, const struct published_map *map)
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

struct blob *store_site_rules(const struct published_map *map)
{
    return map && map->site_rules ? map->site_rules : site_rules;
}

void store_set_site_rules(const ProtobufCBinaryData *rules)
{
    blob_drop(site_rules);
    site_rules = blob_create(node.uid, 0, rules);
}
