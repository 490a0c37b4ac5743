#include "daemon/maps/relay.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/origin.h"
#include "daemon/net/upstream.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"

enum {
    KEEP_MS = 10000,
    /* What an entry is charged at, beside its rules. */
    ENTRY_BYTES = 4096,
};

static struct table maps;

static void drop_map(struct cached_map *map)
{
    table_remove(&maps, map->key);
    table_release(&map->launches);
    blob_drop(map->newest);
    free(map->key);
    free(map);
}

static void expire(evutil_socket_t unused, short what, void *arg)
{
    struct cached_launch *launch = arg;
    struct cached_map *map = launch->map;
    if (launch->awaiting || !TAILQ_EMPTY(&launch->pulls) || !TAILQ_EMPTY(&launch->unreported) ||
        !TAILQ_EMPTY(&launch->reporting) || !TAILQ_EMPTY(&launch->waiters.queue)) {
        timer_start(launch->expiry, KEEP_MS);
        return;
    }
    table_remove(&map->launches, launch->wire->id);
    quota_charge(map->user, RESOURCE_BYTES, -ENTRY_BYTES);
    blob_drop(launch->rules);
    blob_drop(launch->site_rules);
    event_free(launch->expiry);
    if (launch->flush)
        event_free(launch->flush);
    arena_release(&launch->arena);
    free(launch);
    if (map->launches.count == 0)
        drop_map(map);
}

static struct cached_map *add_map(char *key, uid_t user, const struct ticket *ticket)
{
    struct cached_map *map = xcalloc(1, sizeof *map);
    map->key = key;
    map->ticket = strchr(key, ' ') + 1;
    map->origin = ticket->origin;
    map->user = user;
    check_oom_status(table_put(&maps, key, map));
    return map;
}

static struct cached_launch *add_launch(struct cached_map *map, const Wire__Launch *wire)
{
    struct cached_launch *launch = xcalloc(1, sizeof *launch);
    launch->map = map;
    launch->wire = check_oom(arena_alloc(&launch->arena, sizeof *wire));
    wire__launch__init(launch->wire);
    launch->wire->id = check_oom(arena_strdup(&launch->arena, wire->id));
    launch->wire->launcher = check_oom(arena_strdup(&launch->arena, wire->launcher));
    launch->wire->size = wire->size;
    launch->transport = "";
    launch->expiry = timer_new(expire, launch);
    TAILQ_INIT(&launch->pulls);
    TAILQ_INIT(&launch->unreported);
    TAILQ_INIT(&launch->reporting);
    waiters_init(&launch->waiters);
    check_oom_status(table_put(&map->launches, launch->wire->id, launch));
    quota_charge(map->user, RESOURCE_BYTES, ENTRY_BYTES);
    return launch;
}

struct cached_launch *cache_use(uid_t user, const struct ticket *ticket, const Wire__Launch *wire,
                                struct error *error)
{
    char text[TICKET_TEXT_SIZE];
    ticket_format(ticket, text);
    char *key = xasprintf("%u %s", user, text);
    struct cached_map *map = table_get(&maps, key);
    struct cached_launch *launch = map ? table_get(&map->launches, wire->id) : NULL;
    if (!launch && quota_check(user, RESOURCE_BYTES, ENTRY_BYTES, error) < 0) {
        free(key);
        return NULL;
    }
    if (map)
        free(key);
    else
        map = add_map(key, user, ticket);
    if (!launch)
        launch = add_launch(map, wire);
    if (launch->wire->size != wire->size) {
        error_set(error, "the ranks of launch %s disagree on its size: %u and %u", wire->id,
                  wire->size, launch->wire->size);
        return NULL;
    }
    timer_start(launch->expiry, KEEP_MS);
    return launch;
}

size_t cache_map_count(void)
{
    return maps.count;
}

typedef void answered_fn(void *launch, const Wire__Message *reply, const char *transport);

static void ask(struct cached_launch *launch, const Wire__Message *message, answered_fn *answered)
{
    upstream_send(&(struct upstream_call){.origin = &launch->map->origin,
                                          .user = launch->map->user,
                                          .timeout_ms = wire_timeout_ms(launch->wire->size),
                                          .held_ms = MESSAGE_IS(message, AWAIT) ? WIRE_AWAIT_MS : 0,
                                          .answered = answered,
                                          .arg = launch},
                  message);
}

static struct cached_launch *use(struct request *request, const struct ticket *ticket,
                                 const Wire__Launch *wire)
{
    struct error error;
    struct cached_launch *launch = cache_use(request->user, ticket, wire, &error);
    if (!launch)
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
    return launch;
}

static const Wire__Message *as_failure(const Wire__Message *reply)
{
    static Wire__Failure failure = WIRE__FAILURE__INIT;
    static Wire__Message unexpected = WIRE__MESSAGE__INIT;
    failure.text = "the publishing daemon gave an answer that doesn't fit the request";
    unexpected.body_case = WIRE__MESSAGE__BODY_FAILURE;
    unexpected.failure = &failure;
    return MESSAGE_IS(reply, FAILURE) ? reply : &unexpected;
}

static bool keep_grant(struct cached_launch *launch, const Wire__Grant *grant)
{
    struct cached_map *map = launch->map;
    launch->rules = blob_create(map->user, grant->version, &grant->rules);
    if (launch->rules) {
        node.counters.maps_received++;
        log_line(LOG_DEBUG, "received version %u of %.20s", grant->version, map->ticket);
    } else if (launch->offered && launch->offered->version == grant->version) {
        launch->rules = blob_share(launch->offered);
    } else {
        return false;
    }
    launch->site_rules = blob_create(map->user, 0, &grant->site_rules);
    launch->outer = check_oom(arena_strdup(&launch->arena, grant->outer));
    if (!map->newest || map->newest->version < grant->version)
        blob_replace(&map->newest, launch->rules);
    return true;
}

static void grant_waiting(struct cached_launch *launch)
{
    for (struct request *request; (request = TAILQ_FIRST(&launch->pulls));) {
        TAILQ_REMOVE(&launch->pulls, request, queue);
        origin_grant(request, request->note, launch->rules, launch->site_rules, launch->outer);
    }
}

static answered_fn pulled;

/* Launches that reach a cold node together wait for the first, so the rules come once. */
static void pull_if_due(struct cached_launch *launch)
{
    struct cached_map *map = launch->map;
    if (launch->pulling || TAILQ_EMPTY(&launch->pulls) || map->first_pull_under_way)
        return;
    Wire__Pull pull = WIRE__PULL__INIT;
    pull.ticket = (char *)map->ticket;
    pull.launch = launch->wire;
    pull.have_version = map->newest ? map->newest->version : 0;
    launch->offered = blob_share(map->newest);
    launch->pulling = true;
    map->first_pull_under_way = !map->newest;
    ask(launch, MESSAGE(PULL, pull, &pull), pulled);
}

static void pulled(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    struct cached_map *map = launch->map;
    bool granted = MESSAGE_IS(reply, GRANT) && keep_grant(launch, reply->grant);
    bool was_first = !launch->offered;
    blob_replace(&launch->offered, NULL);
    launch->pulling = false;
    launch->transport = transport;
    if (granted)
        grant_waiting(launch);
    else
        requests_reply(&launch->pulls, as_failure(reply));
    if (!was_first)
        return;
    map->first_pull_under_way = false;
    /* A refusal may be of this launch alone. Any other failure would meet each of them in turn. */
    bool shared = !granted && as_failure(reply)->failure->cause != WIRE__CAUSE__REFUSED;
    size_t cursor = 0;
    for (struct cached_launch *other; (other = table_next(&map->launches, &cursor));) {
        if (shared)
            requests_reply(&other->pulls, reply);
        else
            pull_if_due(other);
    }
}

void relay_pull(struct request *request, const struct ticket *ticket)
{
    const Wire__Pull *pull = request->message->pull;
    struct cached_launch *launch = use(request, ticket, pull->launch);
    if (!launch)
        return;
    struct request *deferred = request_defer(request);
    deferred->note = pull->have_version;
    TAILQ_INSERT_TAIL(&launch->pulls, deferred, queue);
    if (launch->rules)
        grant_waiting(launch);
    else
        pull_if_due(launch);
}

static void reported(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    requests_reply(&launch->reporting, MESSAGE_IS(reply, REPORTED) ? reply : as_failure(reply));
    if (!TAILQ_EMPTY(&launch->unreported))
        timer_start(launch->flush, 0);
}

static void flush(evutil_socket_t unused, short what, void *arg)
{
    struct cached_launch *launch = arg;
    Wire__Report report = WIRE__REPORT__INIT;
    report.ticket = (char *)launch->map->ticket;
    report.launch = launch->wire;
    report.version = launch->version;
    report.receipts = receipts_list(&launch->receipts, &report.n_receipts);
    report.matched_scopes = message_bytes(&launch->matched_scopes);
    ask(launch, MESSAGE(REPORT, report, &report), reported);

    receipts_release(&launch->receipts);
    buffer_release(&launch->matched_scopes);
    TAILQ_CONCAT(&launch->reporting, &launch->unreported, queue);
}

void relay_report(struct request *request, const struct ticket *ticket)
{
    const Wire__Report *report = request->message->report;
    struct cached_launch *launch = use(request, ticket, report->launch);
    if (!launch)
        return;
    if (report->version && launch->version && report->version != launch->version) {
        request_fail(request, WIRE__CAUSE__REFUSED,
                     "the ranks of launch %s have different versions of the map; launch again",
                     launch->wire->id);
        return;
    }
    if (report->version)
        launch->version = report->version;
    for (size_t i = 0; i < report->n_receipts; i++) {
        Wire__Receipt receipt = *report->receipts[i];
        if (!request->peer.remote)
            receipt.transport = (char *)launch->transport;
        check_oom_status(receipts_add(&launch->receipts, &receipt));
    }
    check_oom_status(bitset_merge(&launch->matched_scopes, report->matched_scopes.data,
                                  report->matched_scopes.len));

    struct request *deferred = request_defer(request);
    TAILQ_INSERT_TAIL(&launch->unreported, deferred, queue);
    if (!launch->flush)
        launch->flush = timer_new(flush, launch);
    if (TAILQ_EMPTY(&launch->reporting))
        timer_start(launch->flush, 0);
}

static answered_fn agreed;

static void await_if_due(struct cached_launch *launch)
{
    if (launch->agreement)
        waiters_answer(&launch->waiters, launch->agreement);
    int parts = waiters_next_parts(&launch->waiters);
    if (launch->awaiting || parts < 0)
        return;
    Wire__Await await = WIRE__AWAIT__INIT;
    await.ticket = (char *)launch->map->ticket;
    await.launch = launch->wire;
    await.parts = (uint32_t)parts;
    launch->awaiting = true;
    ask(launch, MESSAGE(AWAIT, await, &await), agreed);
}

static void agreed(void *arg, const Wire__Message *reply, const char *transport)
{
    struct cached_launch *launch = arg;
    launch->awaiting = false;
    if (!MESSAGE_IS(reply, AGREEMENT)) {
        const Wire__Failure *failure = as_failure(reply)->failure;
        waiters_fail(&launch->waiters, failure->cause, failure->text);
        return;
    }
    if (!reply->agreement->pending)
        launch->agreement = frame_copy(&reply->agreement->base, &launch->arena);
    await_if_due(launch);
}

void relay_await(struct request *request, const struct ticket *ticket)
{
    struct cached_launch *launch = use(request, ticket, request->message->await->launch);
    if (!launch)
        return;
    waiters_add(&launch->waiters, request);
    await_if_due(launch);
}

static void forwarded(void *request, const Wire__Message *reply, const char *transport)
{
    Wire__Message copy = *reply;
    request_reply(request, &copy);
}

void relay_forward(struct request *request, const struct ticket *ticket)
{
    /* Only the first daemon forwards, so no request can go round in a circle. */
    if (request->peer.remote) {
        request_fail(request, WIRE__CAUSE__NO_SUCH_MAP, "%s has no map %s; publish it again",
                     node.host, ticket->id);
        return;
    }
    upstream_send(&(struct upstream_call){.origin = &ticket->origin,
                                          .user = request->user,
                                          .timeout_ms = wire_timeout_ms(0),
                                          .once = true,
                                          .answered = forwarded,
                                          .arg = request_defer(request)},
                  request->message);
}
