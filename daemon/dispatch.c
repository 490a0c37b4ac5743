/* All permissions are in one table and are checked here, so that no handler can forget to. A
 * handler for a map that is published here is called only for its owner, or for root where that is
 * allowed.
 */
#include "daemon/dispatch.h"

#include <string.h>
#include <time.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/health.h"
#include "daemon/launch/control.h"
#include "daemon/maps/feed.h"
#include "daemon/maps/origin.h"
#include "daemon/maps/owner.h"
#include "daemon/maps/relay.h"
#include "daemon/maps/rendezvous.h"
#include "daemon/net/link.h"
#include "daemon/net/pmix.h"
#include "proto/util/text.h"
#include "proto/wire/receipts.h"

enum {
    /* A request that keeps the loop busy for longer is counted in the metric slow_requests. */
    SLOW_MICROSECONDS = 10000
};

enum permission {
    FROM_PEERS = 1 << 0,   /* other daemons may send it, not only this node's processes */
    FOR_ROOT = 1 << 1,     /* root may send it for another user's map */
    PRIVATE_ONLY = 1 << 2, /* it starts a process, which a site daemon does for nobody */
};

static const struct request_handler {
    Wire__Message__BodyCase kind;
    unsigned permissions;
    /* For a request that names no map. */
    void (*without_map)(struct request *request);
    /* For one that names a map which is published here. */
    void (*local_map)(struct request *request, struct published_map *map);
    /* For one whose ticket points to another daemon. NULL if it is never passed on. */
    void (*remote_map)(struct request *request, const struct ticket *ticket);
} handlers[] = {
    {WIRE__MESSAGE__BODY_PULL, FROM_PEERS, NULL, origin_pull, relay_pull},
    {WIRE__MESSAGE__BODY_REPORT, FROM_PEERS, NULL, origin_report, relay_report},
    {WIRE__MESSAGE__BODY_AWAIT, FROM_PEERS, NULL, origin_await, relay_await},
    {WIRE__MESSAGE__BODY_RESERVE_PORT, 0, rendezvous_reserve_port, NULL, NULL},
    {WIRE__MESSAGE__BODY_PUBLISH, 0, owner_publish, NULL, NULL},
    {WIRE__MESSAGE__BODY_UPDATE, FROM_PEERS, NULL, owner_update, relay_forward},
    {WIRE__MESSAGE__BODY_FETCH, FROM_PEERS, NULL, owner_fetch, relay_forward},
    {WIRE__MESSAGE__BODY_WITHDRAW, FROM_PEERS | FOR_ROOT, NULL, owner_withdraw, relay_forward},
    {WIRE__MESSAGE__BODY_INSPECT, FROM_PEERS | FOR_ROOT, NULL, owner_inspect, relay_forward},
    {WIRE__MESSAGE__BODY_WATCH, 0, NULL, owner_watch, NULL},
    {WIRE__MESSAGE__BODY_ATTACH, 0, NULL, feed_attach, NULL},
    {WIRE__MESSAGE__BODY_COLLECT, 0, feed_collect, NULL, NULL},
    {WIRE__MESSAGE__BODY_LIST, 0, owner_list, NULL, NULL},
    {WIRE__MESSAGE__BODY_SITE_RULES, 0, owner_site_rules, NULL, NULL},
    {WIRE__MESSAGE__BODY_CHECK_HEALTH, 0, health_check, NULL, NULL},
    {WIRE__MESSAGE__BODY_OFFER, PRIVATE_ONLY, pmix_handle_offer, NULL, NULL},
    {WIRE__MESSAGE__BODY_LAUNCH, FROM_PEERS | PRIVATE_ONLY, launch_control, NULL, NULL},
};

static const struct request_handler *find_handler(const Wire__Message *message)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (handlers[i].kind == message->body_case)
            return &handlers[i];
    return NULL;
}

/* Also sets request->user, if another site daemon vouches for one. */
static int authorise_sender(struct request *request, const struct request_handler *handler,
                            struct error *error)
{
    if (request->peer.remote && !(handler->permissions & FROM_PEERS))
        return error_set(error, "only a process of %s may ask that", node.host);
    if (node.kind == DAEMON_SITE && (handler->permissions & PRIVATE_ONLY))
        return error_set(error, "a site daemon starts no processes");
    if (!request->message->vouch)
        return 0;
    if (node.kind != DAEMON_SITE || !request->peer.remote || request->peer.uid != node.uid)
        return error_set(error, "only a site daemon may speak for a user");
    request->user = request->message->vouch->uid;
    return 0;
}

static bool may_use_map(const struct request *request, const struct request_handler *handler,
                        const struct published_map *map)
{
    if (map->owner == request->user)
        return true;
    return request->user == 0 && (handler->permissions & FOR_ROOT);
}

/* Checks the launch and the receipts, in the messages that have them. */
static int validate_message(const Wire__Message *message, struct error *error)
{
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PULL:
        return receipts_check_launch(message->pull->launch, error);
    case WIRE__MESSAGE__BODY_REPORT:
        return receipts_check_report(message->report, error);
    case WIRE__MESSAGE__BODY_AWAIT:
        return receipts_check_launch(message->await->launch, error);
    default:
        return 0;
    }
}

/* Returns a ticket, a map's name or its id. */
static const char *named_map(const Wire__Message *message)
{
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PULL:
        return message->pull->ticket;
    case WIRE__MESSAGE__BODY_REPORT:
        return message->report->ticket;
    case WIRE__MESSAGE__BODY_AWAIT:
        return message->await->ticket;
    case WIRE__MESSAGE__BODY_UPDATE:
        return message->update->map;
    case WIRE__MESSAGE__BODY_WATCH:
        return message->watch->map;
    case WIRE__MESSAGE__BODY_ATTACH:
        return message->attach->map;
    default:
        return message->fetch->map; /* withdraw and inspect are a MapName too, in the same union */
    }
}

static void route_by_name(struct request *request, const struct request_handler *handler,
                          const char *name)
{
    struct published_map *map = store_find_named(request->user, name);
    if (map && may_use_map(request, handler, map)) {
        handler->local_map(request, map);
        return;
    }
    struct error error;
    error_set(&error, "you have no map named '%.80s' on %s", name, node.host);
    error_set_hint(&error, "rankenv list shows yours");
    request_fail_with(request, WIRE__CAUSE__NO_SUCH_MAP, &error);
}

static void route_by_ticket(struct request *request, const struct request_handler *handler,
                            const char *text)
{
    struct error error;
    struct ticket ticket;
    if (ticket_parse(text, &ticket, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    struct published_map *map = store_find(ticket.id);
    if (map && may_use_map(request, handler, map)) {
        handler->local_map(request, map);
        return;
    }
    /* Another user's map gets the same answer as none, so that nobody learns that it exists. */
    if (map || !handler->remote_map || link_is_self(&ticket.origin)) {
        error_set(&error,
                  "%s has no map %s of yours: it was withdrawn, has ended, or is another user's",
                  node.host, ticket.id);
        error_set_hint(&error, "publish it again");
        request_fail_with(request, WIRE__CAUSE__NO_SUCH_MAP, &error);
        return;
    }
    if (node.kind == DAEMON_SITE && !ticket.origin.site) {
        request_fail(request, WIRE__CAUSE__REFUSED,
                     "a site daemon serves no private daemon's maps");
        return;
    }
    if (quota_check(request->user, RESOURCE_BYTES, 0, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__BUSY, &error);
        return;
    }
    handler->remote_map(request, &ticket);
}

static void route_request(struct request *request)
{
    struct error error;
    const struct request_handler *handler = find_handler(request->message);
    if (!handler) {
        error_set(&error, "rankenvd %s on %s doesn't know this request", RANKENV_VERSION,
                  node.host);
        error_set_hint(&error, "upgrade it");
        goto refuse;
    }
    if (authorise_sender(request, handler, &error) < 0)
        goto refuse;
    if (validate_message(request->message, &error) < 0)
        goto refuse;
    if (handler->without_map) {
        handler->without_map(request);
        return;
    }

    const char *name = named_map(request->message);
    if (ticket_has_prefix(name))
        route_by_ticket(request, handler, name);
    else
        route_by_name(request, handler, name);
    return;
refuse:
    request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
}

static uint64_t now_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void dispatch(struct request *request)
{
    uint64_t start = now_microseconds();
    route_request(request);
    uint64_t spent = now_microseconds() - start;

    node.counters.requests++;
    node.counters.busy_microseconds += spent;
    if (spent > SLOW_MICROSECONDS)
        node.counters.slow_requests++;
}
