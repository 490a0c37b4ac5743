/* The relay keeps an entry for each user's map, and within it one for each launch. A launch has at
 * most one pull, one report and one await under way upstream, and the requests that need an answer
 * to those are queued in its entry. The entry is not freed while anything is under way or queued,
 * so the callbacks of upstream_send can rely on it. */
#include "daemon/maps/relay.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/origin.h"
#include "daemon/maps/snapshots.h"
#include "daemon/maps/waiters.h"
#include "daemon/net/cache_tree.h"
#include "daemon/net/upstream.h"
#include "proto/record/capture.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/receipts.h"
#include "proto/wire/step_tree.h"

enum {
    /* How long a launch's entry is kept after its last use. A map's goes with its last launch. */
    KEEP_MS = 10000,
    /* What a launch's entry counts for in its user's quota, beside its rules. */
    ENTRY_BYTES = 4096,
};

struct cached_map {
    char *key;          /* "UID TICKET" */
    const char *ticket; /* points into the key */
    struct contact origin;
    uid_t user;
    struct blob *newest_rules; /* NULL until a pull has succeeded */
    bool first_pull_under_way;
    struct table launches; /* of struct cached_launch, by id */
};

struct cached_launch {
    struct cached_map *map;
    Wire__Launch wire;
    struct arena arena; /* holds the texts of `wire`, and `outer`, `recording` and `agreement` */
    struct event *expiry_timer;

    /* Pulls. */
    struct blob *rules; /* NULL until the grant has come */
    struct blob *site_rules;
    const char *outer;
    Wire__Recording *recording; /* NULL for none */
    const char *transport;      /* by which the grant came */
    struct blob *known_rules;   /* the version that the pull under way said we have, or NULL */
    bool pulling;
    struct requests pulls; /* the `note` of each is the version that its sender has */

    /* Reports. The first six are the contents of the next one. */
    struct receipts receipts;
    struct buffer matched_scopes;
    uint32_t version;
    struct buffer snapshots; /* of Wire__Snapshot * */
    struct buffer samples;
    struct arena snapshot_arena; /* holds both */
    struct reducer reducer;      /* for the ranks of this node */
    /* Like the last sample that was passed on. One that equals it would tell the publisher nothing.
     */
    Wire__Snapshot *last_sample;
    struct arena sample_arena;
    struct requests unsent_reports; /* merged into the next report */
    struct requests sent_reports;   /* merged into the report that is under way */
    struct event *report_timer;     /* NULL until the first report */

    /* Awaits. */
    Wire__Agreement *agreement; /* NULL until one has come */
    bool awaiting;
    struct waiters waiters;
};

typedef void upstream_reply_fn(void *launch, const Wire__Message *reply, const char *transport);

static upstream_reply_fn on_pull_reply;
static upstream_reply_fn on_await_reply;

static struct table cached_maps; /* by key */

/* The cache */

static void free_map(struct cached_map *map)
{
    table_remove(&cached_maps, map->key);
    table_release(&map->launches);
    blob_drop(map->newest_rules);
    free(map->key);
    free(map);
}

static void free_launch(struct cached_launch *launch)
{
    table_remove(&launch->map->launches, launch->wire.id);
    quota_charge(launch->map->user, RESOURCE_BYTES, -ENTRY_BYTES);
    blob_drop(launch->rules);
    blob_drop(launch->site_rules);
    event_free(launch->expiry_timer);
    if (launch->report_timer)
        event_free(launch->report_timer);
    reducer_release(&launch->reducer);
    arena_release(&launch->sample_arena);
    arena_release(&launch->arena);
    free(launch);
}

static bool is_in_use(const struct cached_launch *launch)
{
    return !TAILQ_EMPTY(&launch->pulls) || !TAILQ_EMPTY(&launch->unsent_reports) ||
           !TAILQ_EMPTY(&launch->sent_reports) || launch->awaiting ||
           !waiters_are_empty(&launch->waiters);
}

static void expire_launch(evutil_socket_t unused, short what, void *arg)
{
    struct cached_launch *launch = arg;
    struct cached_map *map = launch->map;
    if (is_in_use(launch)) {
        timer_start(launch->expiry_timer, KEEP_MS);
        return;
    }
    free_launch(launch);
    if (map->launches.count == 0)
        free_map(map);
}

static struct cached_map *add_map(const char *key, uid_t user, const struct ticket *ticket)
{
    struct cached_map *map = xcalloc(1, sizeof *map);
    map->key = xstrdup(key);
    map->ticket = strchr(map->key, ' ') + 1;
    map->origin = ticket->origin;
    map->user = user;
    check_oom_status(table_put(&cached_maps, map->key, map));
    return map;
}

static struct cached_launch *add_launch(struct cached_map *map, const Wire__Launch *wire)
{
    struct cached_launch *launch = xcalloc(1, sizeof *launch);
    launch->map = map;
    wire__launch__init(&launch->wire);
    launch->wire.id = check_oom(arena_strdup(&launch->arena, wire->id));
    launch->wire.launcher = check_oom(arena_strdup(&launch->arena, wire->launcher));
    launch->wire.size = wire->size;
    launch->transport = "";
    launch->expiry_timer = timer_new(expire_launch, launch);
    TAILQ_INIT(&launch->pulls);
    TAILQ_INIT(&launch->unsent_reports);
    TAILQ_INIT(&launch->sent_reports);
    waiters_init(&launch->waiters);
    check_oom_status(table_put(&map->launches, launch->wire.id, launch));
    quota_charge(map->user, RESOURCE_BYTES, ENTRY_BYTES);
    return launch;
}

/* Returns NULL if a new entry would put the user over the quota. */
static struct cached_launch *find_or_add_launch(uid_t user, const struct ticket *ticket,
                                                const Wire__Launch *wire, struct error *error)
{
    char text[TICKET_TEXT_SIZE];
    ticket_format(ticket, text);
    char *key = xasprintf("%u %s", user, text);

    struct cached_map *map = table_get(&cached_maps, key);
    struct cached_launch *launch = map ? table_get(&map->launches, wire->id) : NULL;
    if (launch)
        goto out;
    if (quota_check(user, RESOURCE_BYTES, ENTRY_BYTES, error) < 0)
        goto out;
    if (!map)
        map = add_map(key, user, ticket);
    launch = add_launch(map, wire);
out:
    free(key);
    return launch;
}

/* Returns the launch's entry and puts off its expiry, or else fails the request and returns NULL.
 */
static struct cached_launch *use_launch(struct request *request, const struct ticket *ticket,
                                        const Wire__Launch *wire)
{
    struct error error;
    struct cached_launch *launch = find_or_add_launch(request->user, ticket, wire, &error);
    if (!launch) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return NULL;
    }
    if (launch->wire.size != wire->size) {
        request_fail(request, WIRE__CAUSE__REFUSED,
                     "the ranks of launch %s disagree on its size: %u and %u", wire->id, wire->size,
                     launch->wire.size);
        return NULL;
    }
    timer_start(launch->expiry_timer, KEEP_MS);
    return launch;
}

size_t relay_map_count(void)
{
    return cached_maps.count;
}

/* Asking upstream */

static void send_upstream(struct cached_launch *launch, const Wire__Message *message,
                          upstream_reply_fn *on_reply)
{
    struct upstream_call call = {.origin = &launch->map->origin,
                                 .user = launch->map->user,
                                 .timeout_ms = wire_timeout_ms(launch->wire.size),
                                 .held_ms = MESSAGE_IS(message, AWAIT) ? WIRE_AWAIT_MS : 0,
                                 .answered = on_reply,
                                 .arg = launch};
    upstream_send(&call, message);
}

/* For a reply that is not what we asked for: returns it if it is a Failure, and otherwise a static
 * Failure that says so. */
static const Wire__Message *as_failure(const Wire__Message *reply)
{
    static Wire__Failure failure = WIRE__FAILURE__INIT;
    static Wire__Message unexpected = WIRE__MESSAGE__INIT;
    if (MESSAGE_IS(reply, FAILURE))
        return reply;
    failure.text = "the publishing daemon gave an answer that doesn't fit the request";
    unexpected.body_case = WIRE__MESSAGE__BODY_FAILURE;
    unexpected.failure = &failure;
    return &unexpected;
}

/* Pulls */

/* Returns false if the grant has no rules, and is not for the version that we said we have. */
static bool keep_grant(struct cached_launch *launch, const Wire__Grant *grant)
{
    struct cached_map *map = launch->map;
    if (grant->rules.len > 0) {
        launch->rules = blob_create(map->user, grant->version, &grant->rules);
        node.counters.maps_received++;
        log_line(LOG_DEBUG, "received version %u of %.20s", grant->version, map->ticket);
    } else if (launch->known_rules && launch->known_rules->version == grant->version) {
        launch->rules = blob_share(launch->known_rules);
    } else {
        return false;
    }
    launch->site_rules = blob_create(map->user, 0, &grant->site_rules);
    launch->outer = check_oom(arena_strdup(&launch->arena, grant->outer));
    if (grant->recording)
        launch->recording = check_oom(frame_copy(&grant->recording->base, &launch->arena));
    if (!map->newest_rules || map->newest_rules->version < grant->version)
        blob_replace(&map->newest_rules, launch->rules);
    return true;
}

static void grant_queued_pulls(struct cached_launch *launch)
{
    while (!TAILQ_EMPTY(&launch->pulls)) {
        struct request *request = TAILQ_FIRST(&launch->pulls);
        TAILQ_REMOVE(&launch->pulls, request, queue);
        origin_grant(request, request->have_version, launch->rules, launch->site_rules,
                     launch->outer, launch->recording);
    }
}

static void pull_if_needed(struct cached_launch *launch)
{
    struct cached_map *map = launch->map;
    if (launch->pulling || TAILQ_EMPTY(&launch->pulls))
        return;
    /* Launches that reach a cold node together wait for the first, so that the rules come once. */
    if (map->first_pull_under_way)
        return;

    Wire__Pull pull = WIRE__PULL__INIT;
    pull.ticket = (char *)map->ticket;
    pull.launch = &launch->wire;
    if (map->newest_rules)
        pull.have_version = map->newest_rules->version;
    else
        map->first_pull_under_way = true;
    launch->known_rules = blob_share(map->newest_rules);
    launch->pulling = true;
    send_upstream(launch, MESSAGE(PULL, pull, &pull), on_pull_reply);
}

/* Lets the launches that waited for the map's first pull go on, or fails them if `failure` is set.
 */
static void end_first_pull(struct cached_map *map, const Wire__Message *failure)
{
    size_t cursor = 0;
    struct cached_launch *launch;
    map->first_pull_under_way = false;
    while ((launch = table_next(&map->launches, &cursor))) {
        if (failure)
            request_reply_all(&launch->pulls, failure);
        else
            pull_if_needed(launch);
    }
}

static void on_pull_reply(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    bool was_first_pull = !launch->known_rules;
    bool granted = false;
    if (MESSAGE_IS(reply, GRANT))
        granted = keep_grant(launch, reply->grant);
    blob_replace(&launch->known_rules, NULL);
    launch->pulling = false;
    launch->transport = transport;

    const Wire__Message *failure_for_all = NULL;
    if (granted) {
        grant_queued_pulls(launch);
    } else {
        const Wire__Message *failure = as_failure(reply);
        request_reply_all(&launch->pulls, failure);
        /* A refusal may concern this launch alone. Any other failure would meet each launch in
         * turn. */
        if (failure->failure->cause != WIRE__CAUSE__REFUSED)
            failure_for_all = failure;
    }
    if (was_first_pull)
        end_first_pull(launch->map, failure_for_all);
}

void relay_pull(struct request *request, const struct ticket *ticket)
{
    const Wire__Pull *pull = request->message->pull;
    struct cached_launch *launch = use_launch(request, ticket, pull->launch);
    if (!launch)
        return;
    /* Under other launchers, some nodes of the step may have no rank, and so no cache. */
    if (strcmp(pull->launch->launcher, "srun") == 0)
        cache_tree_join(&ticket->origin);
    struct request *deferred = request_defer(request);
    deferred->have_version = pull->have_version;
    TAILQ_INSERT_TAIL(&launch->pulls, deferred, queue);
    if (launch->rules)
        grant_queued_pulls(launch);
    else
        pull_if_needed(launch);
}

/* Reports */

static void on_report_reply(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    if (!MESSAGE_IS(reply, REPORTED)) {
        reply = as_failure(reply);
        /* The publisher may have neither the base nor the sample. */
        reducer_release(&launch->reducer);
        launch->last_sample = NULL;
    }
    request_reply_all(&launch->sent_reports, reply);
    if (!TAILQ_EMPTY(&launch->unsent_reports))
        timer_start(launch->report_timer, 0);
}

/* Runs from a timer of no length, so that all that arrive in one turn of the loop go together. */
static void send_report(evutil_socket_t unused, short what, void *arg)
{
    struct cached_launch *launch = arg;
    if (cache_tree_awaits_children()) {
        timer_start(launch->report_timer, STEP_TREE_POLL_MS);
        return;
    }
    Wire__Report report = WIRE__REPORT__INIT;
    report.ticket = (char *)launch->map->ticket;
    report.launch = &launch->wire;
    report.version = launch->version;
    report.receipts = receipts_list(&launch->receipts, &report.n_receipts);
    report.matched_scopes = message_bytes(&launch->matched_scopes);
    report.snapshots = (void *)launch->snapshots.data;
    report.n_snapshots = launch->snapshots.size / sizeof(Wire__Snapshot *);
    report.samples = (void *)launch->samples.data;
    report.n_samples = launch->samples.size / sizeof(Wire__Snapshot *);
    send_upstream(launch, MESSAGE(REPORT, report, &report), on_report_reply);

    buffer_release(&launch->snapshots);
    buffer_release(&launch->samples);
    arena_release(&launch->snapshot_arena);
    receipts_release(&launch->receipts);
    buffer_release(&launch->matched_scopes);
    TAILQ_CONCAT(&launch->sent_reports, &launch->unsent_reports, queue);
}

static void queue_snapshot(struct cached_launch *launch, struct buffer *list,
                           const Wire__Snapshot *snapshot)
{
    Wire__Snapshot *copy = check_oom(frame_copy(&snapshot->base, &launch->snapshot_arena));
    check_oom_status(buffer_append(list, &copy, sizeof(Wire__Snapshot *)));
}

static int merge_snapshots(struct cached_launch *launch, const struct request *request,
                           struct error *error)
{
    const Wire__Report *report = request->message->report;
    struct arena arena = {0};
    int result = snapshots_prepare(request, &launch->reducer, &arena, error);
    for (size_t i = 0; result == 0 && i < report->n_snapshots; i++)
        queue_snapshot(launch, &launch->snapshots, report->snapshots[i]);
    for (size_t i = 0; result == 0 && i < report->n_samples; i++) {
        const Wire__Snapshot *sample = report->samples[i];
        if (launch->last_sample && !capture_first_difference(launch->last_sample, sample))
            continue;
        queue_snapshot(launch, &launch->samples, sample);
        arena_release(&launch->sample_arena);
        launch->last_sample = check_oom(frame_copy(&sample->base, &launch->sample_arena));
    }
    arena_release(&arena);
    return result;
}

static void merge_report(struct cached_launch *launch, const struct request *request)
{
    const Wire__Report *report = request->message->report;
    if (report->version)
        launch->version = report->version;
    for (size_t i = 0; i < report->n_receipts; i++) {
        Wire__Receipt receipt = *report->receipts[i];
        /* A rank doesn't know how the map reached its node. A daemon below has filled that in. */
        if (!request->peer.remote)
            receipt.transport = (char *)launch->transport;
        check_oom_status(receipts_add(&launch->receipts, &receipt));
    }
    check_oom_status(bitset_merge(&launch->matched_scopes, report->matched_scopes.data,
                                  report->matched_scopes.len));
}

void relay_report(struct request *request, const struct ticket *ticket)
{
    const Wire__Report *report = request->message->report;
    struct cached_launch *launch = use_launch(request, ticket, report->launch);
    if (!launch)
        return;
    struct error error;
    if (report->version && launch->version && report->version != launch->version) {
        error_set(&error, "the ranks of launch %s have different versions of the map",
                  launch->wire.id);
        error_set_hint(&error, "launch again");
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    /* The next daemon takes no larger report. An arena holds more than the same bytes packed. */
    size_t merged_bytes = launch->snapshot_arena.total;
    if (merged_bytes > 0 && merged_bytes + request->size > SNAPSHOTS_MAX_BYTES / 2) {
        request_fail(request, WIRE__CAUSE__BUSY, "%s has too many snapshots to pass on", node.host);
        return;
    }
    if (merge_snapshots(launch, request, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    merge_report(launch, request);

    struct request *deferred = request_defer(request);
    TAILQ_INSERT_TAIL(&launch->unsent_reports, deferred, queue);
    if (!launch->report_timer)
        launch->report_timer = timer_new(send_report, launch);
    if (TAILQ_EMPTY(&launch->sent_reports))
        timer_start(launch->report_timer, 0);
}

/* Awaits */

/* Answers the waiters that the last agreement satisfies, and asks upstream for the others. */
static void serve_waiters(struct cached_launch *launch)
{
    if (launch->agreement)
        waiters_answer(&launch->waiters, launch->agreement);
    int parts = waiters_next_parts(&launch->waiters);
    if (launch->awaiting || parts < 0)
        return;

    Wire__Await await = WIRE__AWAIT__INIT;
    await.ticket = (char *)launch->map->ticket;
    await.launch = &launch->wire;
    await.parts = (uint32_t)parts;
    launch->awaiting = true;
    send_upstream(launch, MESSAGE(AWAIT, await, &await), on_await_reply);
}

static void fail_waiters(struct cached_launch *launch, const Wire__Failure *failure)
{
    struct error error;
    error_set(&error, "%s", failure->text);
    if (failure->hint_length < strlen(error.text))
        error.hint_length = failure->hint_length;
    waiters_fail(&launch->waiters, failure->cause, &error);
}

static void on_await_reply(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    launch->awaiting = false;
    if (!MESSAGE_IS(reply, AGREEMENT)) {
        fail_waiters(launch, as_failure(reply)->failure);
        return;
    }
    if (!reply->agreement->pending)
        launch->agreement = frame_copy(&reply->agreement->base, &launch->arena);
    serve_waiters(launch);
}

void relay_await(struct request *request, const struct ticket *ticket)
{
    struct cached_launch *launch = use_launch(request, ticket, request->message->await->launch);
    if (!launch)
        return;
    waiters_add(&launch->waiters, request);
    serve_waiters(launch);
}

/* An owner's requests */

static void on_forwarded_reply(void *request, const Wire__Message *reply, const char *transport)
{
    Wire__Message copy = *reply; /* request_reply sets its id */
    request_reply(request, &copy);
}

void relay_forward(struct request *request, const struct ticket *ticket)
{
    /* Only the first daemon forwards, so that no request can go round in a circle. */
    if (request->peer.remote) {
        struct error error;
        error_set(&error, "%s has no map %s", node.host, ticket->id);
        error_set_hint(&error, "publish it again");
        request_fail_with(request, WIRE__CAUSE__NO_SUCH_MAP, &error);
        return;
    }
    struct upstream_call call = {.origin = &ticket->origin,
                                 .user = request->user,
                                 .timeout_ms = wire_timeout_ms(0),
                                 .once = true,
                                 .answered = on_forwarded_reply,
                                 .arg = request_defer(request)};
    upstream_send(&call, request->message);
}
