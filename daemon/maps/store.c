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
#include "daemon/site/state.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    UNUSED_SECONDS = 7 * 24 * 3600,
    /* After a restart, how long a held map waits for its holder to come back. */
    UNHELD_SECONDS = 30,
    /* Where the kernel has no pidfd. */
    JOB_POLL_SECONDS = 5,
};

struct watcher {
    struct published *map;
    struct connection *connection;
    bool holds;
    LIST_ENTRY(watcher) list;
};

static struct table by_id;
static struct table by_name;
static struct blob *site_rules;

static char *name_key(uid_t user, const char *name)
{
    return xasprintf("%u %s", user, name);
}

bool store_job_runs(const Wire__Process *job)
{
    struct process process;
    pid_t pid = (pid_t)job->pid;
    if (pid <= 0)
        return false;
    /* Under hidepid, all that can be learnt of another user's process is that it exists. */
    return process_read(pid, &process) ? process.start_ticks == job->start_ticks
                                       : kill(pid, 0) < 0 && errno == EPERM;
}

static void schedule(struct published *map)
{
    int64_t left = (map->expires_at ? map->expires_at : map->used_at + UNUSED_SECONDS) - time(NULL);
    if (map->held)
        left = UNHELD_SECONDS;
    if (map->job.pid && !map->job_end && left > JOB_POLL_SECONDS)
        left = store_job_runs(&map->job) ? JOB_POLL_SECONDS : 0;
    timer_start(map->timer, left * 1000);
}

static void check_time(evutil_socket_t unused, short what, void *arg)
{
    struct published *map = arg;
    int64_t now = time(NULL);
    if (map->held)
        store_end(map, "its rankenv run did not come back");
    else if (map->job.pid && !store_job_runs(&map->job))
        store_end(map, "its job ended");
    else if (map->expires_at && now >= map->expires_at)
        store_end(map, "its time is up");
    else if (!map->expires_at && now >= map->used_at + UNUSED_SECONDS)
        store_end(map, "it went unused for seven days");
    else
        schedule(map);
}

static void job_ended(evutil_socket_t fd, short what, void *map)
{
    store_end(map, "its job ended");
}

static void follow_job(struct published *map)
{
    int fd = map->job.pid ? (int)syscall(SYS_pidfd_open, map->job.pid, 0) : -1;
    if (fd < 0)
        return;
    /* Checked with the pidfd open, so that it can't be a later process with the same pid. */
    if (!store_job_runs(&map->job)) {
        close(fd);
        return;
    }
    map->job_end = check_oom(event_new(node.base, fd, EV_READ, job_ended, map));
    event_add(map->job_end, NULL);
}

struct published *store_create(const char *id, uid_t owner, const char *ticket, const char *name,
                               const char *outer)
{
    struct published *map = xcalloc(1, sizeof *map);
    text_copy(map->id, sizeof map->id, id);
    map->owner = owner;
    map->ticket = xstrdup(ticket);
    map->name = xstrdup(name);
    map->name_key = *name ? name_key(owner, name) : NULL;
    map->outer = xstrdup(outer);
    map->published_at = map->used_at = time(NULL);
    wire__process__init(&map->job);
    return map;
}

void store_discard(struct published *map)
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

void store_add(struct published *map)
{
    check_oom_status(table_put(&by_id, map->id, map));
    if (map->name_key)
        check_oom_status(table_put(&by_name, map->name_key, map));
    quota_charge(map->owner, RESOURCE_MAPS, 1);
    store_charge(map);
    node_hold();
    map->timer = timer_new(check_time, map);
    follow_job(map);
    schedule(map);
}

void store_end(struct published *map, const char *why)
{
    state_remove(map);
    log_line(map->held ? LOG_DEBUG : LOG_INFO, "map %s of uid %u ended: %s", map->id, map->owner,
             why);
    for (struct watcher *next = LIST_FIRST(&map->watchers), *watcher; (watcher = next);) {
        next = LIST_NEXT(watcher, list);
        connection_keep(watcher->connection, NULL, NULL);
        free(watcher);
    }
    table_remove(&by_id, map->id);
    if (map->name_key && table_get(&by_name, map->name_key) == map)
        table_remove(&by_name, map->name_key);
    quota_charge(map->owner, RESOURCE_MAPS, -1);
    event_free(map->timer);
    if (map->job_end) {
        int fd = event_get_fd(map->job_end);
        event_free(map->job_end);
        close(fd);
    }
    store_discard(map);
    node_release();
}

struct published *store_find(const char *id)
{
    return table_get(&by_id, id);
}

struct published *store_find_named(uid_t user, const char *name)
{
    char *key = name_key(user, name);
    struct published *map = table_get(&by_name, key);
    free(key);
    return map ? map : store_find(name);
}

struct published *store_next(size_t *cursor)
{
    return table_next(&by_id, cursor);
}

void store_charge(struct published *map)
{
    quota_charge(map->owner, RESOURCE_BYTES, (int64_t)map->ledger.bytes - (int64_t)map->charged);
    map->charged = map->ledger.bytes;
}

void store_fill_summary(const struct published *map, Wire__Summary *summary)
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

static void watcher_left(void *arg)
{
    struct watcher *watcher = arg;
    LIST_REMOVE(watcher, list);
    if (watcher->holds)
        store_end(watcher->map, "its rankenv run ended");
    free(watcher);
}

void store_watch(struct published *map, struct connection *connection, bool holds)
{
    struct watcher *watcher = xcalloc(1, sizeof *watcher);
    *watcher = (struct watcher){.map = map, .connection = connection, .holds = holds};
    LIST_INSERT_HEAD(&map->watchers, watcher, list);
    connection_keep(connection, watcher_left, watcher);
    if (holds)
        evtimer_del(map->timer);
}

bool store_alarm(struct published *map, Wire__Alarm *alarm)
{
    for (struct watcher *watcher = LIST_FIRST(&map->watchers); watcher && alarm;
         watcher = LIST_NEXT(watcher, list))
        connection_notify(watcher->connection, MESSAGE(ALARM, alarm, alarm));
    return !LIST_EMPTY(&map->watchers);
}

struct blob *store_site_rules(const struct published *map)
{
    return map && map->site_rules ? map->site_rules : site_rules;
}

void store_set_site_rules(const ProtobufCBinaryData *rules)
{
    blob_drop(site_rules);
    site_rules = blob_create(node.uid, 0, rules);
}
