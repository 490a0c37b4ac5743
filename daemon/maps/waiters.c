/* Waiters are also counted by the set of parts that they want, so that each report of a large
 * launch can tell in constant time whether anyone can be answered. */
#include "daemon/maps/waiters.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct rendezvous_waiter {
    struct waiters *waiters;
    struct request *request;
    uint32_t parts;
    char host[HOST_SIZE]; /* a rank's; empty for a daemon */
    struct event *timer;
    TAILQ_ENTRY(rendezvous_waiter) queue;
};

/* Frees the waiter, and returns its request for the caller to answer. */
static struct request *remove_waiter(struct rendezvous_waiter *waiter)
{
    struct request *request = waiter->request;
    TAILQ_REMOVE(&waiter->waiters->queue, waiter, queue);
    waiter->waiters->count_by_parts[waiter->parts]--;
    event_free(waiter->timer);
    free(waiter);
    return request;
}

static void reply_pending(evutil_socket_t unused, short what, void *waiter)
{
    Wire__Agreement agreement = WIRE__AGREEMENT__INIT;
    agreement.pending = true;
    request_reply(remove_waiter(waiter), MESSAGE(AGREEMENT, agreement, &agreement));
}

void waiters_init(struct waiters *waiters)
{
    *waiters = (struct waiters){0};
    TAILQ_INIT(&waiters->queue);
}

void waiters_add(struct waiters *waiters, struct request *request)
{
    const Wire__Await *await = request->message->await;
    struct rendezvous_waiter *waiter = xcalloc(1, sizeof *waiter);
    waiter->waiters = waiters;
    waiter->parts = await->parts & WAITERS_ALL_PARTS;
    text_copy(waiter->host, sizeof waiter->host, await->host);
    waiter->request = request_defer(request);
    waiter->timer = timer_new(reply_pending, waiter);
    timer_start(waiter->timer, WIRE_AWAIT_MS);
    TAILQ_INSERT_TAIL(&waiters->queue, waiter, queue);
    waiters->count_by_parts[waiter->parts]++;
}

bool waiters_are_empty(const struct waiters *waiters)
{
    return TAILQ_EMPTY(&waiters->queue);
}

static bool is_subset(uint32_t parts, uint32_t of)
{
    return (parts & ~of) == 0;
}

bool waiters_any_satisfied_by(const struct waiters *waiters, uint32_t parts)
{
    for (uint32_t set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->count_by_parts[set] && is_subset(set, parts))
            return true;
    return false;
}

uint32_t waiters_wanted_parts(const struct waiters *waiters)
{
    uint32_t parts = 0;
    for (uint32_t set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->count_by_parts[set])
            parts |= set;
    return parts;
}

int waiters_next_parts(const struct waiters *waiters)
{
    for (int set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->count_by_parts[set])
            return set;
    return -1;
}

static uint32_t parts_in_agreement(const Wire__Agreement *agreement)
{
    uint32_t parts = 0;
    if (agreement->nodes)
        parts |= WIRE__PART__EVERYONE;
    if (agreement->n_groups)
        parts |= WIRE__PART__GROUPS;
    if (*agreement->offer)
        parts |= WIRE__PART__PROBE;
    if (*agreement->root_addr)
        parts |= WIRE__PART__ROOT_ADDR;
    return parts;
}

/* Returns the number of hosts if this one is not among them. */
static uint32_t find_node_rank(const Wire__Agreement *agreement, const char *host)
{
    uint32_t index = 0;
    while (index < agreement->n_hosts && strcmp(agreement->hosts[index], host) != 0)
        index++;
    return index;
}

/* A daemon gets the list of hosts, for its own ranks. A rank gets only its place in that list. */
static void reply_agreement(struct rendezvous_waiter *waiter, const Wire__Agreement *agreement)
{
    Wire__Agreement reply = *agreement;
    if (*waiter->host) {
        reply.node_rank = find_node_rank(agreement, waiter->host);
        reply.n_hosts = 0;
    }
    request_reply(remove_waiter(waiter), MESSAGE(AGREEMENT, agreement, &reply));
}

void waiters_answer(struct waiters *waiters, const Wire__Agreement *agreement)
{
    if (!*agreement->root_host)
        return;
    uint32_t parts = parts_in_agreement(agreement);
    struct rendezvous_waiter *next;
    for (struct rendezvous_waiter *waiter = TAILQ_FIRST(&waiters->queue); waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, queue);
        if (is_subset(waiter->parts, parts))
            reply_agreement(waiter, agreement);
    }
}

void waiters_fail(struct waiters *waiters, Wire__Cause cause, const struct error *error)
{
    struct rendezvous_waiter *next;
    for (struct rendezvous_waiter *waiter = TAILQ_FIRST(&waiters->queue); waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, queue);
        request_fail_with(remove_waiter(waiter), cause, error);
    }
}
