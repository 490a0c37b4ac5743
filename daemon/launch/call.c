#include "daemon/launch/call.h"

#include <stdlib.h>

#include "daemon/core/node.h"
#include "daemon/net/link.h"
#include "proto/util/program.h"

enum {
    DIAL_TIMEOUT_MS = 5000
};

struct call {
    struct buffer frame;
    int64_t timeout_ms;
    struct bufferevent *stream;
    struct event *timer;
    void (*answered)(void *arg, const Wire__Message *reply);
    void *arg;
};

static void finish(struct call *call, const Wire__Message *reply)
{
    call->answered(call->arg, reply);
    if (call->stream)
        bufferevent_free(call->stream);
    event_free(call->timer);
    buffer_release(&call->frame);
    free(call);
    node_release();
}

static void on_timer(evutil_socket_t unused, short what, void *call)
{
    finish(call, NULL);
}

static void on_read(struct bufferevent *stream, void *call)
{
    struct arena arena = {0};
    struct error error;
    Wire__Message *reply = NULL;
    int got = stream_receive(stream, FRAME_MAX_BYTES, &arena, &reply, &error);
    if (got != 0)
        finish(call, got > 0 ? reply : NULL);
    arena_release(&arena);
}

static void on_event(struct bufferevent *stream, short what, void *arg)
{
    const struct call *call = arg;
    timer_start(call->timer, 0);
}

static void on_dialled(void *arg, const struct link_result *result)
{
    struct call *call = arg;
    if (!(call->stream = result->stream)) {
        finish(call, NULL);
        return;
    }
    timer_start(call->timer, call->timeout_ms);
    bufferevent_setcb(call->stream, on_read, NULL, on_event, call);
    bufferevent_enable(call->stream, EV_READ | EV_WRITE);
    bufferevent_write(call->stream, call->frame.data, call->frame.size);
}

void call_start(const char *contact, const Wire__Message *message, int64_t timeout_ms,
                void (*answered)(void *arg, const Wire__Message *reply), void *arg)
{
    struct call *call = xcalloc(1, sizeof *call);
    *call = (struct call){.timeout_ms = timeout_ms, .answered = answered, .arg = arg};
    call->timer = timer_new(on_timer, call);
    node_hold();

    struct contact parsed;
    struct error error;
    Wire__Message request = *message;
    request.id = 1;
    if (contact_parse(contact, &parsed, &error) < 0 ||
        frame_pack(&request.base, &call->frame, &error) < 0)
        timer_start(call->timer, 0);
    else
        link_dial(&parsed, DIAL_TIMEOUT_MS, on_dialled, call);
}
