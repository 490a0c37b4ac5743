#include "daemon/core/connection.h"

#include <event2/buffer.h>
#include <stdlib.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/program.h"

enum {
    SILENCE_MS = 10000,
    /* What a connection must move in that time to count as slow rather than stuck. */
    LEAST_PROGRESS = 4096,
    /* Past these, it isn't read until it has been answered. */
    MAX_UNSENT = 256 * 1024,
    MAX_DEFERRED_LOCAL = 8,
    MAX_DEFERRED_REMOTE = 1024,
    /* A larger frame counts against the peer's quota while it comes in, or waits to go out. */
    FREE_FRAME = 64 * 1024,
};

struct connection {
    struct bufferevent *stream; /* NULL once it has ended */
    struct peer peer;
    struct event *silence;
    struct event *next_turn;
    size_t references;
    size_t deferred;
    size_t charged_in;
    size_t charged_out;
    size_t buffered_before;
    void (*closed)(void *arg);
    void *closed_arg;
};

static void unreference(struct connection *connection)
{
    if (--connection->references == 0)
        free(connection);
}

static void charge(const struct connection *connection, size_t *charged, size_t size)
{
    if (size != *charged)
        quota_charge(connection->peer.uid, RESOURCE_BYTES, (int64_t)size - (int64_t)*charged);
    *charged = size;
}

struct bufferevent *connection_detach(struct connection *connection)
{
    struct bufferevent *stream = connection->stream;
    connection->stream = NULL;
    bufferevent_setcb(stream, NULL, NULL, NULL, NULL);
    bufferevent_setwatermark(stream, EV_READ, 0, 0);
    event_free(connection->silence);
    event_free(connection->next_turn);
    charge(connection, &connection->charged_in, 0);
    charge(connection, &connection->charged_out, 0);
    quota_charge(connection->peer.uid, RESOURCE_CONNECTIONS, -1);
    if (connection->closed)
        connection->closed(connection->closed_arg);
    if (!connection->peer.remote)
        node_release();
    unreference(connection);
    return stream;
}

static void refuse(struct bufferevent *stream, const struct peer *peer, Wire__Cause cause,
                   struct error *error)
{
    node.counters.refusals++;
    log_limited(LOG_WARNING, "dropped a connection of uid %u: %s", peer->uid, error->text);
    stream_send(stream, FAILURE_MESSAGE(cause, error->text), NULL);
    stream_finish(stream);
}

static size_t unsent(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->stream));
}

static size_t unread(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_input(connection->stream));
}

static bool is_backed_up(const struct connection *connection)
{
    return unsent(connection) > MAX_UNSENT ||
           connection->deferred >=
               (connection->peer.remote ? MAX_DEFERRED_REMOTE : MAX_DEFERRED_LOCAL);
}

static void count_traffic(const struct connection *connection, size_t size)
{
    if (connection->peer.remote) {
        node.counters.link_messages++;
        node.counters.link_bytes += size;
    }
}

/* Lets in the whole of the next frame, and no more than a little of what follows it. */
static int admit_frame(struct connection *connection, size_t *size, struct error *error)
{
    int found = stream_peek(connection->stream, FRAME_MAX_BYTES, size, error);
    if (found <= 0 || *size <= FREE_FRAME - FRAME_HEADER_SIZE || connection->charged_in)
        return found;
    if (quota_check(connection->peer.uid, RESOURCE_BYTES, *size, error) < 0)
        return -1;
    charge(connection, &connection->charged_in, *size);
    bufferevent_setwatermark(connection->stream, EV_READ, 0, FRAME_HEADER_SIZE + *size);
    return 1;
}

/* One request for each turn of the loop, so that nobody's flood delays anybody else. */
static void resume(struct connection *connection)
{
    if (connection->stream && unread(connection) > 0 && !is_backed_up(connection))
        timer_start(connection->next_turn, 0);
}

static int serve_next(struct connection *connection, struct error *error)
{
    struct arena arena = {0};
    Wire__Message *message = NULL;
    size_t size = 0;
    int found = admit_frame(connection, &size, error);
    if (found > 0)
        found = stream_receive(connection->stream, FRAME_MAX_BYTES, &arena, &message, error);
    if (found > 0) {
        if (connection->charged_in)
            bufferevent_setwatermark(connection->stream, EV_READ, 0, FREE_FRAME);
        charge(connection, &connection->charged_in, 0);
        count_traffic(connection, FRAME_HEADER_SIZE + size);
        timer_start(connection->silence, SILENCE_MS);
        connection->references++; /* a handler may detach it */
        node.handle_request(&(struct request){.connection = connection,
                                              .id = message->id,
                                              .peer = connection->peer,
                                              .user = connection->peer.uid,
                                              .size = size,
                                              .message = message});
        resume(connection);
        unreference(connection);
    }
    arena_release(&arena);
    return found;
}

static void readable(struct bufferevent *stream, void *arg)
{
    struct connection *connection = arg;
    struct error error;
    if (is_backed_up(connection)) {
        bufferevent_disable(stream, EV_READ);
        return;
    }
    if (!(bufferevent_get_enabled(stream) & EV_READ))
        bufferevent_enable(stream, EV_READ);
    int found = serve_next(connection, &error);
    if (found < 0) {
        struct peer peer = connection->peer;
        refuse(connection_detach(connection), &peer, WIRE__CAUSE__REFUSED, &error);
    }
}

static void take_turn(evutil_socket_t unused, short what, void *arg)
{
    struct connection *connection = arg;
    readable(connection->stream, connection);
}

static void written(struct bufferevent *stream, void *arg)
{
    struct connection *connection = arg;
    charge(connection, &connection->charged_out, 0);
    resume(connection);
}

static void ended(struct bufferevent *stream, short what, void *connection)
{
    bufferevent_free(connection_detach(connection));
}

static void check_silence(evutil_socket_t unused, short what, void *arg)
{
    struct connection *connection = arg;
    size_t buffered = unread(connection) + unsent(connection);
    bool moving = labs((long)buffered - (long)connection->buffered_before) >= LEAST_PROGRESS;
    connection->buffered_before = buffered;
    if (moving || connection->deferred)
        timer_start(connection->silence, SILENCE_MS);
    else if (!connection->closed || buffered > 0)
        bufferevent_free(connection_detach(connection));
}

static int admit_peer(const struct peer *peer, Wire__Cause *cause, struct error *error)
{
    *cause = WIRE__CAUSE__REFUSED;
    if (node.kind != DAEMON_SITE && peer->uid != node.uid)
        return error_set(error, "this daemon and its maps belong to another user");
    *cause = WIRE__CAUSE__BUSY;
    return quota_check(peer->uid, RESOURCE_CONNECTIONS, 1, error);
}

void connection_serve(struct bufferevent *stream, const struct peer *peer)
{
    struct error error;
    Wire__Cause cause;
    if (admit_peer(peer, &cause, &error) < 0) {
        refuse(stream, peer, cause, &error);
        return;
    }
    struct connection *connection = xcalloc(1, sizeof *connection);
    *connection = (struct connection){.stream = stream,
                                      .peer = *peer,
                                      .silence = timer_new(check_silence, connection),
                                      .next_turn = timer_new(take_turn, connection),
                                      .references = 1};
    quota_charge(peer->uid, RESOURCE_CONNECTIONS, 1);
    if (!peer->remote)
        node_hold();
    timer_start(connection->silence, SILENCE_MS);
    bufferevent_setcb(stream, readable, written, ended, connection);
    bufferevent_setwatermark(stream, EV_READ, 0, FREE_FRAME);
    bufferevent_enable(stream, EV_READ);
    resume(connection);
}

void connection_keep(struct connection *connection, void (*closed)(void *arg), void *arg)
{
    connection->closed = closed;
    connection->closed_arg = arg;
    if (!connection->stream)
        return;
    if (closed)
        evtimer_del(connection->silence);
    else
        timer_start(connection->silence, SILENCE_MS);
}

bool connection_is_kept(const struct connection *connection)
{
    return connection->closed != NULL;
}

void connection_notify(struct connection *connection, Wire__Message *notice)
{
    if (connection->stream && unsent(connection) <= MAX_UNSENT)
        stream_send(connection->stream, notice, NULL);
}

/* Large answers count against the quota, or a user who asks much and reads nothing could fill the
 * daemon's memory with them. */
void connection_answer(struct connection *connection, const Wire__Message *reply,
                       struct blob *shared)
{
    if (!connection->stream)
        return;
    struct error error;
    Wire__Message *busy = FAILURE_MESSAGE(WIRE__CAUSE__BUSY, error.text);
    size_t size =
        shared || connection->peer.uid == node.uid ? 0 : wire__message__get_packed_size(reply);
    if (size > FREE_FRAME && quota_check(connection->peer.uid, RESOURCE_BYTES, 0, &error) < 0) {
        busy->id = reply->id;
        reply = busy;
    }
    count_traffic(connection, (connection->peer.remote ? stream_send : stream_send_now)(
                                  connection->stream, reply, shared));
    if (size > FREE_FRAME)
        charge(connection, &connection->charged_out, unsent(connection));
}

void connection_owe(struct connection *connection)
{
    connection->references++;
    connection->deferred++;
}

void connection_settle(struct connection *connection)
{
    connection->deferred--;
    if (connection->stream && !connection->closed)
        timer_start(connection->silence, SILENCE_MS);
    resume(connection);
    unreference(connection);
}
