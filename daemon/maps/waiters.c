#include "daemon/maps/waiters.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct waiter {
    struct waiters *waiters;
    struct request *request;
    uint32_t parts;
    char host[HOST_SIZE];
    struct event *timer;
    TAILQ_ENTRY(waiter) queue;
};

static struct request *shut_down(struct waiter *waiter)
{
    struct request *request = waiter->request;
    TAILQ_REMOVE(&waiter->waiters->queue, waiter, queue);
    waiter->waiters->wanting[waiter->parts]--;
    event_free(waiter->timer);
    free(waiter);
    return request;
}

static void say_pending(evutil_socket_t unused, short what, void *waiter)
{
    Wire__Agreement agreement = WIRE__AGREEMENT__INIT;
    agreement.pending = true;
    request_reply(shut_down(waiter), MESSAGE(AGREEMENT, agreement, &agreement));
}

void waiters_init(struct waiters *waiters)
{
    *waiters = (struct waiters){0};
    TAILQ_INIT(&waiters->queue);
}

void waiters_add(struct waiters *waiters, struct request *request)
{
    struct waiter *waiter = xcalloc(1, sizeof *waiter);
    waiter->waiters = waiters;
    waiter->parts = request->message->await->parts & WAITERS_ALL_PARTS;
    waiters->wanting[waiter->parts]++;
    text_copy(waiter->host, sizeof waiter->host, request->message->await->host);
    waiter->request = request_defer(request);
    waiter->timer = timer_new(say_pending, waiter);
    timer_start(waiter->timer, WIRE_AWAIT_MS);
    TAILQ_INSERT_TAIL(&waiters->queue, waiter, queue);
}

bool waiters_any(const struct waiters *waiters, uint32_t parts)
{
    for (uint32_t set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->wanting[set] && !(set & ~parts))
            return true;
    return false;
}

uint32_t waiters_wanted_parts(const struct waiters *waiters)
{
    uint32_t parts = 0;
    for (uint32_t set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->wanting[set])
            parts |= set;
    return parts;
}

int waiters_next_parts(const struct waiters *waiters)
{
    for (int set = 0; set <= WAITERS_ALL_PARTS; set++)
        if (waiters->wanting[set])
            return set;
    return -1;
}

static uint32_t parts_held(const Wire__Agreement *agreement)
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

void waiters_answer(struct waiters *waiters, const Wire__Agreement *agreement)
{
    for (struct waiter *next = TAILQ_FIRST(&waiters->queue), *waiter; (waiter = next);) {
        next = TAILQ_NEXT(waiter, queue);
        if (!*agreement->root_host || waiter->parts & ~parts_held(agreement))
            continue;
        Wire__Agreement own = *agreement;
        if (*waiter->host) {
            for (own.node_rank = 0; own.node_rank < own.n_hosts; own.node_rank++)
                if (strcmp(own.hosts[own.node_rank], waiter->host) == 0)
                    break;
            own.n_hosts = 0;
        }
        request_reply(shut_down(waiter), MESSAGE(AGREEMENT, agreement, &own));
    }
}

void waiters_fail(struct waiters *waiters, Wire__Cause cause, const char *text)
{
    for (struct waiter *next = TAILQ_FIRST(&waiters->queue), *waiter; (waiter = next);) {
        next = TAILQ_NEXT(waiter, queue);
        request_fail(shut_down(waiter), cause, "%s", text);
    }
}
