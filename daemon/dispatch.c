#include "daemon/dispatch.h"

#include <string.h>
#include <time.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/health.h"
#include "daemon/launch/control.h"
#include "daemon/maps/origin.h"
#include "daemon/maps/owner.h"
#include "daemon/maps/relay.h"
#include "daemon/maps/rendezvous.h"
#include "daemon/net/link.h"
#include "daemon/net/pmix.h"
#include "proto/util/text.h"
#include "proto/wire/receipts.h"

enum {
    SLOW_MICROSECONDS = 10000
};

enum permission {
    PEERS = 1 << 0,        /* other daemons may send it, not only this node's processes */
    ROOT = 1 << 1,         /* root may send it for another user's map */
    PRIVATE_ONLY = 1 << 2, /* a site daemon starts no process for anyone */
};

/* A request either names no map and has `plain`, or names one: then `held` runs if the map is
 * published here, and `elsewhere` if its ticket points to another daemon. */
static const struct handler {
    Wire__Message__BodyCase kind;
    unsigned permissions;
    void (*plain)(struct request *request);
    void (*held)(struct request *request, struct published *map);
    void (*elsewhere)(struct request *request, const struct ticket *ticket);
} handlers[] = {
    {WIRE__MESSAGE__BODY_PULL, PEERS, NULL, origin_pull, relay_pull},
    {WIRE__MESSAGE__BODY_REPORT, PEERS, NULL, origin_report, relay_report},
    {WIRE__MESSAGE__BODY_AWAIT, PEERS, NULL, origin_await, relay_await},
    {WIRE__MESSAGE__BODY_RESERVE_PORT, 0, rendezvous_reserve_port, NULL, NULL},
    {WIRE__MESSAGE__BODY_PUBLISH, 0, owner_publish, NULL, NULL},
    {WIRE__MESSAGE__BODY_UPDATE, PEERS, NULL, owner_update, relay_forward},
    {WIRE__MESSAGE__BODY_FETCH, PEERS, NULL, owner_fetch, relay_forward},
    {WIRE__MESSAGE__BODY_WITHDRAW, PEERS | ROOT, NULL, owner_withdraw, relay_forward},
    {WIRE__MESSAGE__BODY_INSPECT, PEERS | ROOT, NULL, owner_inspect, relay_forward},
    {WIRE__MESSAGE__BODY_WATCH, 0, NULL, owner_watch, NULL},
    {WIRE__MESSAGE__BODY_LIST, 0, owner_list, NULL, NULL},
    {WIRE__MESSAGE__BODY_SITE_RULES, 0, owner_site_rules, NULL, NULL},
    {WIRE__MESSAGE__BODY_CHECK_HEALTH, 0, health_check, NULL, NULL},
    {WIRE__MESSAGE__BODY_OFFER, PRIVATE_ONLY, pmix_offered, NULL, NULL},
    {WIRE__MESSAGE__BODY_LAUNCH, PEERS | PRIVATE_ONLY, launch_control, NULL, NULL},
};

static const struct handler *find_handler(const Wire__Message *message)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (handlers[i].kind == message->body_case)
            return &handlers[i];
    return NULL;
}

static int authorise(struct request *request, const struct handler *handler, struct error *error)
{
    if (!handler)
        return error_set(error, "rankenvd %s on %s doesn't know this request; upgrade it",
                         RANKENV_VERSION, node.host);
    if (request->peer.remote && !(handler->permissions & PEERS))
        return error_set(error, "only a process of %s may ask that", node.host);
    if (node.kind == DAEMON_SITE && handler->permissions & PRIVATE_ONLY)
        return error_set(error, "a site daemon starts no processes");
    if (!request->message->vouch)
        return 0;
    if (node.kind != DAEMON_SITE || !request->peer.remote || request->peer.uid != node.uid)
        return error_set(error, "only a site daemon may speak for a user");
    request->user = request->message->vouch->uid;
    return 0;
}

/* Gives the map that the message names, once the rest of it has been found sound. */
static const char *validate(const Wire__Message *message, struct error *error)
{
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PULL:
        return receipts_check_launch(message->pull->launch, error) ? NULL : message->pull->ticket;
    case WIRE__MESSAGE__BODY_REPORT:
        return receipts_check_report(message->report, error) ? NULL : message->report->ticket;
    case WIRE__MESSAGE__BODY_AWAIT:
        return receipts_check_launch(message->await->launch, error) ? NULL : message->await->ticket;
    case WIRE__MESSAGE__BODY_UPDATE:
        return message->update->map;
    case WIRE__MESSAGE__BODY_WATCH:
        return message->watch->map;
    default:
        return message->fetch->map; /* the other three are a MapName too */
    }
}

static void route(struct request *request, const struct handler *handler)
{
    struct error error;
    struct ticket ticket;
    const char *name = validate(request->message, &error);
    bool by_ticket = name && ticket_like(name);
    if (!name || (by_ticket && ticket_parse(name, &ticket, &error) < 0)) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    struct published *map =
        by_ticket ? store_find(ticket.id) : store_find_named(request->user, name);
    if (map && (map->owner == request->user || (request->user == 0 && handler->permissions & ROOT)))
        handler->held(request, map);
    else if (!by_ticket)
        request_fail(request, WIRE__CAUSE__NO_SUCH_MAP,
                     "you have no map named '%.80s' on %s; rankenv list shows yours", name,
                     node.host);
    else if (map || !handler->elsewhere || link_is_self(&ticket.origin))
        request_fail(request, WIRE__CAUSE__NO_SUCH_MAP,
                     "%s has no map %s of yours: it was withdrawn, has ended, or is another "
                     "user's; publish it again",
                     node.host, ticket.id);
    else if (node.kind == DAEMON_SITE && !ticket.origin.site)
        request_fail(request, WIRE__CAUSE__REFUSED,
                     "a site daemon serves no private daemon's maps");
    else if (quota_check(request->user, RESOURCE_BYTES, 0, &error) < 0)
        request_fail_with(request, WIRE__CAUSE__BUSY, &error);
    else
        handler->elsewhere(request, &ticket);
}

static uint64_t microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void dispatch(struct request *request)
{
    uint64_t start = microseconds();
    struct error error;
    const struct handler *handler = find_handler(request->message);
    if (authorise(request, handler, &error) < 0)
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
    else if (handler->plain)
        handler->plain(request);
    else
        route(request, handler);

    uint64_t spent = microseconds() - start;
    node.counters.requests++;
    node.counters.busy_microseconds += spent;
    node.counters.slow_requests += spent > SLOW_MICROSECONDS;
}
