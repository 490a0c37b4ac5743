/* The step's side is no bufferevent, because libevent reads those 4 KiB at a time. */
#include "daemon/launch/splice.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/link/link.h"
#include "proto/base/program.h"
#include "proto/launch/control.h"
#include "proto/launch/message.h"

enum {
    BACKLOG = 128 * 1024,
    /* The step that dials gives up sooner, unless it was told to be very patient. */
    DIAL_PATIENCE_MS = 60000,
};

struct splice {
    int fd;
    struct event *readable;
    struct event *writable;
    struct bufferevent *stream;
    bool stream_ended;
};

static void end(struct splice *splice)
{
    event_free(splice->readable);
    event_free(splice->writable);
    close(splice->fd);
    if (splice->stream_ended) {
        bufferevent_free(splice->stream);
    } else {
        bufferevent_setcb(splice->stream, NULL, NULL, NULL, NULL);
        bufferevent_setwatermark(splice->stream, EV_WRITE, 0, 0);
        stream_finish(splice->stream);
    }
    free(splice);
}

static void feed_step(evutil_socket_t unused, short what, void *arg)
{
    struct splice *splice = arg;
    struct evbuffer *waiting = bufferevent_get_input(splice->stream);
    /* If the step has gone, that shows when its last words have been read. */
    if (evbuffer_get_length(waiting) && evbuffer_write(waiting, splice->fd) < 0 && errno != EAGAIN)
        evbuffer_drain(waiting, evbuffer_get_length(waiting));
    if (evbuffer_get_length(waiting))
        event_add(splice->writable, NULL);
    else if (splice->stream_ended)
        end(splice);
}

static void read_step(evutil_socket_t unused, short what, void *arg)
{
    struct splice *splice = arg;
    char chunk[BACKLOG];
    ssize_t got = read(splice->fd, chunk, sizeof chunk);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        end(splice);
        return;
    }
    if (got > 0)
        must_succeed(bufferevent_write(splice->stream, chunk, (size_t)got));
    if (evbuffer_get_length(bufferevent_get_output(splice->stream)) >= BACKLOG)
        event_del(splice->readable);
}

static void on_stream_read(struct bufferevent *stream, void *splice)
{
    feed_step(-1, 0, splice);
}

static void on_stream_written(struct bufferevent *stream, void *arg)
{
    struct splice *splice = arg;
    if (!splice->stream_ended)
        event_add(splice->readable, NULL);
}

static void on_stream_event(struct bufferevent *stream, short what, void *arg)
{
    struct splice *splice = arg;
    splice->stream_ended = true;
    event_del(splice->readable);
    event_add(splice->writable, NULL);
    /* Not now: a failed write may be reported from within read_step. */
    event_active(splice->writable, EV_WRITE, 0);
}

void splice_join(int fd, struct bufferevent *stream)
{
    struct splice *splice = must_calloc(1, sizeof *splice);
    *splice = (struct splice){.fd = fd, .stream = stream};
    packet_tune_malloc();
    evutil_make_socket_nonblocking(fd);
    splice->readable = must(event_new(node.base, fd, EV_READ | EV_PERSIST, read_step, splice));
    splice->writable = must(event_new(node.base, fd, EV_WRITE, feed_step, splice));
    bufferevent_setcb(stream, on_stream_read, on_stream_written, on_stream_event, splice);
    bufferevent_set_timeouts(stream, NULL, NULL);
    bufferevent_setwatermark(stream, EV_READ, 0, BACKLOG);
    bufferevent_setwatermark(stream, EV_WRITE, BACKLOG / 2, 0);
    bufferevent_set_max_single_read(stream, BACKLOG);
    bufferevent_set_max_single_write(stream, BACKLOG);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    event_add(splice->readable, NULL);
    feed_step(-1, 0, splice);
}

void splice_refuse(struct bufferevent *stream, const char *cause)
{
    struct packet *packet = must(packet_pack(STEP_MESSAGE(REFUSED, refused, (char *)cause)));
    bufferevent_write(stream, packet->data, packet->size);
    packet_release(packet);
    stream_finish(stream);
}

static void refuse_step(int fd, const char *cause)
{
    splice_refuse(must(bufferevent_socket_new(node.base, fd, BEV_OPT_CLOSE_ON_FREE)), cause);
}

static void on_dialled(void *arg, const struct link_result *result)
{
    int fd = *(int *)arg;
    free(arg);
    if (!result->stream) {
        refuse_step(fd, result->error.text);
        return;
    }
    stream_send(result->stream, LAUNCH_MESSAGE(STEP, step, true), NULL);
    splice_join(fd, result->stream);
}

void splice_dial(int fd, const char *contact)
{
    struct contact parsed;
    struct error error;
    if (contact_parse(contact, &parsed, &error) < 0) {
        refuse_step(fd, error.text);
        return;
    }
    int *kept = must_calloc(1, sizeof *kept);
    *kept = fd;
    link_dial(&parsed, DIAL_PATIENCE_MS, on_dialled, kept);
}
