/* The recorder always has one collect request waiting. It sends the next once it has written what
 * the last one brought, so each request also acknowledges the answer before it. */
#include "daemon/maps/feed.h"

#include <stdlib.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"

enum {
    MAX_WAIT_MS = 1000, /* of a rank, for the recorder */
    MAX_QUEUED_BYTES = 64 * 1024 * 1024,
    MAX_COLLECTED_BYTES = 1024 * 1024, /* in one answer, unless a single report is larger */
};

struct queued_report {
    STAILQ_ENTRY(queued_report) link;
    struct request *request; /* deferred; NULL once it has been answered */
    Wire__Reported reported;
    size_t size;
    uint8_t packed[]; /* a Report with only its launch, version and snapshots */
};

STAILQ_HEAD(queued_reports, queued_report);

struct feed {
    struct map_listener listener; /* first, so that a pointer to it is a pointer to the whole */
    struct published_map *map;    /* NULL once it has ended */
    uid_t owner;
    struct connection *connection;
    Wire__Recording *recording;
    struct arena arena;

    struct queued_reports waiting;
    struct queued_reports collected; /* and not yet acknowledged */
    size_t bytes;                    /* of both, and of the recording */
    struct request *collect;         /* deferred, or NULL */
    struct event *wait_timer;
    bool is_behind; /* ranks don't wait, until the recorder has caught up */
    bool has_overflowed;
    LIST_ENTRY(feed) link;
};

static LIST_HEAD(, feed) feeds;

static void charge(struct feed *feed, int64_t bytes)
{
    feed->bytes += (size_t)bytes;
    quota_charge(feed->owner, RESOURCE_BYTES, bytes);
}

static void answer_reports(struct queued_reports *reports)
{
    for (struct queued_report *each = STAILQ_FIRST(reports); each; each = STAILQ_NEXT(each, link)) {
        if (each->request)
            request_reply(each->request, MESSAGE(REPORTED, reported, &each->reported));
        each->request = NULL;
    }
}

static void drop_reports(struct feed *feed, struct queued_reports *reports)
{
    answer_reports(reports);
    struct queued_report *next;
    for (struct queued_report *each = STAILQ_FIRST(reports); each; each = next) {
        next = STAILQ_NEXT(each, link);
        charge(feed, -(int64_t)each->size);
        free(each);
    }
    STAILQ_INIT(reports);
}

static void on_wait_over(evutil_socket_t unused, short what, void *arg)
{
    struct feed *feed = arg;
    feed->is_behind = true;
    answer_reports(&feed->collected);
    answer_reports(&feed->waiting);
}

static void send_waiting_reports(struct feed *feed, struct request *collect)
{
    struct buffer list = {0};
    size_t bytes = 0;
    struct queued_report *next;
    while ((next = STAILQ_FIRST(&feed->waiting)) &&
           (bytes == 0 || bytes + next->size <= MAX_COLLECTED_BYTES)) {
        ProtobufCBinaryData packed = {next->size, next->packed};
        check_oom_status(buffer_append(&list, &packed, sizeof packed));
        bytes += next->size;
        STAILQ_REMOVE_HEAD(&feed->waiting, link);
        STAILQ_INSERT_TAIL(&feed->collected, next, link);
    }
    Wire__Collected collected = WIRE__COLLECTED__INIT;
    collected.reports = (void *)list.data;
    collected.n_reports = list.size / sizeof *collected.reports;
    request_reply(collect, MESSAGE(COLLECTED, collected, &collected));
    buffer_release(&list);
}

static void answer_collect_if_due(struct feed *feed)
{
    struct request *collect = feed->collect;
    if (!collect || (STAILQ_EMPTY(&feed->waiting) && feed->map && !feed->has_overflowed))
        return;
    feed->collect = NULL;
    if (!STAILQ_EMPTY(&feed->waiting))
        send_waiting_reports(feed, collect);
    else if (feed->has_overflowed)
        request_fail(collect, WIRE__CAUSE__REFUSED, "the ranks started faster than it was written");
    else
        request_fail(collect, WIRE__CAUSE__NO_SUCH_MAP, "the map has ended");
}

static void on_map_end(struct map_listener *listener)
{
    struct feed *feed = (struct feed *)listener;
    feed->map = NULL;
    answer_collect_if_due(feed);
}

static void on_recorder_gone(void *arg)
{
    struct feed *feed = arg;
    if (feed->map)
        feed->map->recorder = NULL;
    if (feed->collect)
        request_fail(feed->collect, WIRE__CAUSE__REFUSED, "the connection has ended");
    drop_reports(feed, &feed->collected);
    drop_reports(feed, &feed->waiting);
    charge(feed, -(int64_t)feed->bytes);
    LIST_REMOVE(feed, link);
    event_free(feed->wait_timer);
    arena_release(&feed->arena);
    free(feed);
}

void feed_attach(struct request *request, struct published_map *map)
{
    struct error error;
    const Wire__Recording *recording = request->message->attach->recording;
    if (!recording || map->recorder || connection_is_kept(request->connection)) {
        request_fail(request, WIRE__CAUSE__REFUSED, "a map has one recorder, and that one map");
        return;
    }
    if (quota_check(map->owner, RESOURCE_BYTES, request->size, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    struct feed *feed = xcalloc(1, sizeof *feed);
    *feed = (struct feed){.listener.on_end = on_map_end,
                          .map = map,
                          .owner = map->owner,
                          .connection = request->connection,
                          .wait_timer = timer_new(on_wait_over, feed)};
    feed->recording = check_oom(frame_copy(&recording->base, &feed->arena));
    STAILQ_INIT(&feed->waiting);
    STAILQ_INIT(&feed->collected);
    LIST_INSERT_HEAD(&feeds, feed, link);
    charge(feed, (int64_t)request->size);
    map->recorder = &feed->listener;
    connection_keep(request->connection, on_recorder_gone, feed);
    request_reply(request, BARE_MESSAGE(DONE, done));
}

void feed_collect(struct request *request)
{
    struct feed *feed = LIST_FIRST(&feeds);
    while (feed && feed->connection != request->connection)
        feed = LIST_NEXT(feed, link);
    if (!feed || feed->collect) {
        request_fail(request, WIRE__CAUSE__STALE, "this connection records no map");
        return;
    }
    drop_reports(feed, &feed->collected);
    evtimer_del(feed->wait_timer);
    if (STAILQ_EMPTY(&feed->waiting))
        feed->is_behind = false;
    else
        timer_start(feed->wait_timer, MAX_WAIT_MS);
    feed->collect = request_defer(request);
    answer_collect_if_due(feed);
}

Wire__Recording *feed_recording(const struct published_map *map)
{
    const struct feed *feed = (const struct feed *)map->recorder;
    return feed && !feed->has_overflowed ? feed->recording : NULL;
}

/* Returns NULL if there is no room. */
static struct queued_report *queue_report(struct feed *feed, const Wire__Report *report)
{
    struct error ignored;
    Wire__Report kept = WIRE__REPORT__INIT;
    kept.launch = report->launch;
    kept.version = report->version;
    kept.snapshots = report->snapshots;
    kept.n_snapshots = report->n_snapshots;
    size_t size = wire__report__get_packed_size(&kept);
    if (feed->bytes + size > MAX_QUEUED_BYTES ||
        quota_check(feed->owner, RESOURCE_BYTES, size, &ignored) < 0) {
        feed->has_overflowed = true;
        return NULL;
    }
    struct queued_report *queued = xcalloc(1, sizeof *queued + size);
    queued->size = wire__report__pack(&kept, queued->packed);
    STAILQ_INSERT_TAIL(&feed->waiting, queued, link);
    charge(feed, (int64_t)size);
    return queued;
}

void feed_add(struct published_map *map, struct request *request, Wire__Reported *reported)
{
    struct feed *feed = (struct feed *)map->recorder;
    const Wire__Report *report = request->message->report;
    struct queued_report *queued = NULL;
    if (feed_recording(map) && report->n_snapshots > 0)
        queued = queue_report(feed, report);

    if (queued && !feed->is_behind && !reported->conflict) {
        queued->reported = *reported;
        request->size = 0; /* what is kept of it has been charged */
        queued->request = request_defer(request);
        if (!evtimer_pending(feed->wait_timer, NULL))
            timer_start(feed->wait_timer, MAX_WAIT_MS);
    } else {
        request_reply(request, MESSAGE(REPORTED, reported, reported));
    }
    if (feed)
        answer_collect_if_due(feed);
}
