#include "daemon/net/upstream.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/tree.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    /* An ancestor that takes longer is passed over. */
    SLOW_HOP_MS = 2000,
    FIRST_RETRY_MS = 50,
    MAX_RETRY_MS_LENGTH = 1000,
    /* Thousands of caches may dial one head, so theirs close sooner. */
    CACHE_IDLE_MS = 1000,
    IDLE_MS = 8000,
    /* A site daemon may be restarting. */
    SITE_TIMEOUT_MS = 15000,
};

struct call {
    struct upstream_call wanted;
    struct contact origin;
    struct buffer frame;
    uint32_t id;
    struct link *link; /* NULL while it waits to try again */
    bool via_ancestor;
    int64_t deadline;
    int64_t retry_ms;
    struct error trouble;
    struct event *timer;
    TAILQ_ENTRY(call) queue;
};

struct link {
    char *key;
    char host[HOST_SIZE];
    struct bufferevent *stream; /* NULL while it is dialled */
    const char *transport;
    int64_t heard_ms;
    TAILQ_HEAD(, call) calls;
    struct event *idle;
};

static struct table links;

static void leave_link(struct call *call)
{
    struct link *link = call->link;
    if (!link)
        return;
    TAILQ_REMOVE(&link->calls, call, queue);
    call->link = NULL;
    if (link->stream && TAILQ_EMPTY(&link->calls))
        timer_start(link->idle, node.kind == DAEMON_CACHE ? CACHE_IDLE_MS : IDLE_MS);
}

static void answer(struct call *call, const Wire__Message *reply, const char *transport)
{
    leave_link(call);
    call->wanted.answered(call->wanted.arg, reply, transport);
    event_free(call->timer);
    buffer_release(&call->frame);
    free(call);
}

static void fail(struct call *call, Wire__Cause cause)
{
    answer(call, FAILURE_MESSAGE(cause, call->trouble.text), "");
}

/* Decides what becomes of a call that its link has failed. */
static void set_back(struct call *call, enum link_trouble trouble, const char *why)
{
    bool sent = call->link->stream != NULL;
    int64_t delay = io_jitter_ms(call->retry_ms);
    error_set(&call->trouble, "%s", why);
    if (call->via_ancestor) {
        log_limited(LOG_NOTICE, "passing over %s: %s", call->link->host, why);
        tree_mark_down(call->link->host);
        call->deadline = io_now_ms() + call->wanted.timeout_ms;
        delay = 0;
    } else if (trouble == LINK_CLOSED && !call->origin.site) {
        fail(call, WIRE__CAUSE__NO_SUCH_MAP);
        return;
    } else if (trouble == LINK_DENIED || (sent && call->wanted.once) ||
               io_now_ms() + delay >= call->deadline) {
        fail(call, WIRE__CAUSE__UNREACHABLE);
        return;
    } else if (call->retry_ms < MAX_RETRY_MS_LENGTH) {
        call->retry_ms *= 2;
    }
    leave_link(call);
    timer_start(call->timer, delay);
}

static void close_link(struct link *link, enum link_trouble trouble, const char *why)
{
    table_remove(&links, link->key);
    for (struct call *call = TAILQ_FIRST(&link->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, queue);
        set_back(call, trouble, why);
    }
    if (link->stream)
        bufferevent_free(link->stream);
    event_free(link->idle);
    free(link->key);
    free(link);
}

static void close_idle(evutil_socket_t unused, short what, void *link)
{
    close_link(link, LINK_SILENT, "");
}

static void link_broke(struct bufferevent *stream, short what, void *arg)
{
    struct link *link = arg;
    struct error error;
    error_set(&error, "lost the connection to the daemon on %s; check that node", link->host);
    close_link(link, LINK_SILENT, error.text);
}

static void deliver(struct link *link, const Wire__Message *reply)
{
    struct call *call = TAILQ_FIRST(&link->calls);
    while (call && call->id != reply->id)
        call = TAILQ_NEXT(call, queue);
    if (!call)
        return;
    Wire__Cause cause = MESSAGE_IS(reply, FAILURE) ? reply->failure->cause : WIRE__CAUSE__REFUSED;
    if (cause == WIRE__CAUSE__BUSY || (cause == WIRE__CAUSE__UNREACHABLE && call->via_ancestor))
        set_back(call, LINK_SILENT, reply->failure->text);
    else
        answer(call, reply, link->transport);
}

static void link_readable(struct bufferevent *stream, void *arg)
{
    struct link *link = arg;
    link->heard_ms = io_now_ms();
    for (int found = 1; found > 0;) {
        struct arena arena = {0};
        struct error error;
        Wire__Message *reply = NULL;
        found = stream_receive(stream, FRAME_MAX_BYTES, &arena, &reply, &error);
        if (found < 0) {
            close_link(link, LINK_DENIED, error.text);
        } else if (found > 0 && !reply->id && MESSAGE_IS(reply, FAILURE)) {
            close_link(link, reply->failure->cause == WIRE__CAUSE__BUSY ? LINK_SILENT : LINK_DENIED,
                       reply->failure->text);
            found = -1;
        } else if (found > 0) {
            deliver(link, reply);
        }
        arena_release(&arena);
    }
}

static int64_t allowed_silence(const struct call *call)
{
    return (call->via_ancestor ? SLOW_HOP_MS : call->wanted.timeout_ms) + call->wanted.held_ms;
}

static void transmit(struct call *call)
{
    check_oom_status(bufferevent_write(call->link->stream, call->frame.data, call->frame.size));
    timer_start(call->timer, allowed_silence(call));
}

static void dialled(void *arg, const struct link_result *result)
{
    struct link *link = arg;
    if (!result->stream) {
        close_link(link, result->trouble, result->error.text);
        return;
    }
    link->stream = result->stream;
    link->transport = result->transport;
    bufferevent_setcb(link->stream, link_readable, NULL, link_broke, link);
    bufferevent_enable(link->stream, EV_READ | EV_WRITE);
    for (struct call *call = TAILQ_FIRST(&link->calls); call; call = TAILQ_NEXT(call, queue))
        transmit(call);
    bufferevent_trigger(link->stream, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
}

static struct link *link_to(const struct contact *hop, int64_t timeout_ms)
{
    char key[TICKET_TEXT_SIZE];
    contact_format(hop, key);
    struct link *link = table_get(&links, key);
    if (link)
        return link;
    link = xcalloc(1, sizeof *link);
    link->key = xstrdup(key);
    text_copy(link->host, sizeof link->host, hop->host);
    TAILQ_INIT(&link->calls);
    link->idle = timer_new(close_idle, link);
    check_oom_status(table_put(&links, link->key, link));
    link_dial(hop, timeout_ms, dialled, link);
    return link;
}

static void place(struct call *call)
{
    struct contact hop;
    int found = call->frame.size
                    ? tree_next_hop(&call->origin, call->wanted.once, &hop, &call->trouble)
                    : -1;
    if (found < 0) {
        fail(call, WIRE__CAUSE__UNREACHABLE);
        return;
    }
    call->via_ancestor = found > 0;
    int64_t left = call->deadline - io_now_ms();
    call->link = link_to(&hop, call->via_ancestor || left < SLOW_HOP_MS ? SLOW_HOP_MS : left);
    TAILQ_INSERT_TAIL(&call->link->calls, call, queue);
    evtimer_del(call->link->idle);
    if (call->link->stream)
        transmit(call);
}

static void timer_fired(evutil_socket_t unused, short what, void *arg)
{
    struct call *call = arg;
    if (!call->link) {
        place(call);
        return;
    }
    /* While bytes arrive, the answer may be behind a large map. */
    int64_t left = call->link->heard_ms + allowed_silence(call) - io_now_ms();
    if (left > 0) {
        timer_start(call->timer, left);
        return;
    }
    struct error error;
    error_set(&error, "the daemon on %s doesn't answer; check that node", call->link->host);
    close_link(call->link, LINK_SILENT, error.text);
}

void upstream_send(const struct upstream_call *wanted, const Wire__Message *message)
{
    static uint32_t last_id;
    struct call *call = xcalloc(1, sizeof *call);
    call->wanted = *wanted;
    call->origin = *wanted->origin;
    if (call->origin.site && wanted->timeout_ms < SITE_TIMEOUT_MS)
        call->wanted.timeout_ms = SITE_TIMEOUT_MS;
    call->deadline = io_now_ms() + call->wanted.timeout_ms;
    call->retry_ms = FIRST_RETRY_MS;
    call->id = last_id = last_id % UINT32_MAX + 1;

    Wire__Vouch vouch = WIRE__VOUCH__INIT;
    Wire__Message copy = *message;
    vouch.uid = wanted->user;
    copy.id = call->id;
    copy.vouch = node.kind == DAEMON_SITE ? &vouch : NULL;
    /* One that is too large stays empty, and fails in its turn. */
    frame_pack(&copy.base, &call->frame, &call->trouble);
    call->timer = timer_new(timer_fired, call);
    timer_start(call->timer, 0);
}
