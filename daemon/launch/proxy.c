/* The step's side is a plain socket and no bufferevent, because libevent reads those only 4 KiB at
 * a time. */
#include "daemon/launch/proxy.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/net/link.h"
#include "proto/step/message.h"
#include "proto/util/program.h"
#include "proto/wire/launch_control.h"

enum {
    /* How much may wait in each direction. */
    MAX_BUFFERED_BYTES = 128 * 1024,
    /* The step that dials gives up sooner, unless it was given a very long timeout. */
    DIAL_TIMEOUT_MS = 60000,
};

struct proxy {
    int fd; /* the step's socket, which the two events are for */
    struct event *readable;
    struct event *writable;
    struct bufferevent *stream;
    bool stream_ended;
};

/* What the step has sent still goes out, if the stream is alive. */
static void close_proxy(struct proxy *proxy)
{
    event_free(proxy->readable);
    event_free(proxy->writable);
    close(proxy->fd);
    if (proxy->stream_ended) {
        bufferevent_free(proxy->stream);
    } else {
        bufferevent_setcb(proxy->stream, NULL, NULL, NULL, NULL);
        bufferevent_setwatermark(proxy->stream, EV_WRITE, 0, 0);
        stream_finish(proxy->stream);
    }
    free(proxy);
}

static void write_to_step(evutil_socket_t unused, short what, void *arg)
{
    struct proxy *proxy = arg;
    struct evbuffer *waiting = bufferevent_get_input(proxy->stream);
    if (evbuffer_get_length(waiting) > 0) {
        int written = evbuffer_write(waiting, proxy->fd);
        /* The step has gone. The proxy stays until it has read all that the step sent. */
        if (written < 0 && errno != EAGAIN)
            evbuffer_drain(waiting, evbuffer_get_length(waiting));
    }
    if (evbuffer_get_length(waiting) > 0)
        event_add(proxy->writable, NULL);
    else if (proxy->stream_ended)
        close_proxy(proxy);
}

static void read_from_step(evutil_socket_t unused, short what, void *arg)
{
    struct proxy *proxy = arg;
    char chunk[MAX_BUFFERED_BYTES];
    ssize_t got = read(proxy->fd, chunk, sizeof chunk);
    bool has_failed = got < 0 && errno != EAGAIN && errno != EINTR;
    if (got == 0 || has_failed) {
        close_proxy(proxy);
        return;
    }
    if (got > 0)
        check_oom_status(bufferevent_write(proxy->stream, chunk, (size_t)got));
    if (evbuffer_get_length(bufferevent_get_output(proxy->stream)) >= MAX_BUFFERED_BYTES)
        event_del(proxy->readable);
}

static void on_stream_read(struct bufferevent *stream, void *proxy)
{
    write_to_step(-1, 0, proxy);
}

static void on_stream_written(struct bufferevent *stream, void *arg)
{
    struct proxy *proxy = arg;
    if (!proxy->stream_ended)
        event_add(proxy->readable, NULL);
}

static void on_stream_event(struct bufferevent *stream, short what, void *arg)
{
    struct proxy *proxy = arg;
    proxy->stream_ended = true;
    event_del(proxy->readable);
    event_add(proxy->writable, NULL);
    /* A failed write may be reported from within read_from_step, so the proxy can't be freed
     * here. write_to_step does that. */
    event_active(proxy->writable, EV_WRITE, 0);
}

void proxy_join(int fd, struct bufferevent *stream)
{
    struct proxy *proxy = xcalloc(1, sizeof *proxy);
    *proxy = (struct proxy){.fd = fd, .stream = stream};
    packet_tune_malloc();
    evutil_make_socket_nonblocking(fd);
    proxy->readable =
        check_oom(event_new(node.base, fd, EV_READ | EV_PERSIST, read_from_step, proxy));
    proxy->writable = check_oom(event_new(node.base, fd, EV_WRITE, write_to_step, proxy));
    bufferevent_setcb(stream, on_stream_read, on_stream_written, on_stream_event, proxy);
    bufferevent_set_timeouts(stream, NULL, NULL);
    bufferevent_setwatermark(stream, EV_READ, 0, MAX_BUFFERED_BYTES);
    bufferevent_setwatermark(stream, EV_WRITE, MAX_BUFFERED_BYTES / 2, 0);
    bufferevent_set_max_single_read(stream, MAX_BUFFERED_BYTES);
    bufferevent_set_max_single_write(stream, MAX_BUFFERED_BYTES);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    event_add(proxy->readable, NULL);
    write_to_step(-1, 0, proxy);
}

void proxy_refuse(struct bufferevent *stream, const char *cause)
{
    struct packet *packet = check_oom(packet_pack(STEP_MESSAGE(REFUSED, refused, (char *)cause)));
    bufferevent_write(stream, packet->data, packet->size);
    packet_release(packet);
    stream_finish(stream);
}

static void refuse_step(int fd, const char *cause)
{
    proxy_refuse(check_oom(bufferevent_socket_new(node.base, fd, BEV_OPT_CLOSE_ON_FREE)), cause);
}

struct dial {
    int fd;
    bool is_for_exchange;
};

static void on_dialled(void *arg, const struct link_result *result)
{
    struct dial dial = *(struct dial *)arg;
    free(arg);
    if (!result->stream) {
        refuse_step(dial.fd, result->error.text);
        return;
    }
    if (dial.is_for_exchange)
        stream_send(result->stream, LAUNCH_MESSAGE(EXCHANGE, exchange, true), NULL);
    else
        stream_send(result->stream, LAUNCH_MESSAGE(STEP, step, true), NULL);
    proxy_join(dial.fd, result->stream);
}

static void start_dial(struct dial dial, const char *contact)
{
    struct contact parsed;
    struct error error;
    if (contact_parse(contact, &parsed, &error) < 0) {
        refuse_step(dial.fd, error.text);
        return;
    }
    struct dial *kept = xcalloc(1, sizeof *kept);
    *kept = dial;
    link_dial(&parsed, DIAL_TIMEOUT_MS, on_dialled, kept);
}

void proxy_dial(int fd, const char *contact)
{
    start_dial((struct dial){.fd = fd}, contact);
}

void proxy_dial_exchange(int fd, const char *contact)
{
    start_dial((struct dial){.fd = fd, .is_for_exchange = true}, contact);
}
