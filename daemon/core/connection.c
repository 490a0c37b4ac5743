/* No peer may delay the others or fill the daemon's memory. So a connection is served one request
 * for each turn of the loop, isn't read while its answers pile up, and pays for large frames out of
 * its user's quota. */
#include "daemon/core/connection.h"

#include <event2/buffer.h>
#include <stdlib.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/program.h"

enum {
    IDLE_TIMEOUT_MS = 10000,
    /* The bytes that a connection must move in that time to count as slow rather than stuck. */
    MIN_PROGRESS_BYTES = 4096,
    /* Past any of these, a connection isn't read until it has been answered. */
    MAX_UNSENT_BYTES = 256 * 1024,
    MAX_DEFERRED_LOCAL = 8,
    MAX_DEFERRED_REMOTE = 1024,
    /* A larger frame counts against the peer's quota while it comes in, or waits to go out. */
    MAX_UNCHARGED_FRAME = 64 * 1024,
};

struct connection {
    struct bufferevent *stream; /* NULL once the connection has ended */
    struct peer peer;
    struct event *idle_timer;
    struct event *next_turn;
    size_t references; /* the stream, each deferred request, and a running handler */
    size_t deferred;
    size_t charged_in; /* bytes that count against the quota */
    size_t charged_out;
    size_t buffered_at_last_check;
    void (*on_close)(void *arg);
    void *on_close_arg;
};

static void drop_reference(struct connection *connection)
{
    connection->references--;
    if (connection->references == 0)
        free(connection);
}

/* Sets charged_in or charged_out to `size`, and charges or refunds the difference. */
static void set_charge(const struct connection *connection, size_t *charged, size_t size)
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
    event_free(connection->idle_timer);
    event_free(connection->next_turn);
    set_charge(connection, &connection->charged_in, 0);
    set_charge(connection, &connection->charged_out, 0);
    quota_charge(connection->peer.uid, RESOURCE_CONNECTIONS, -1);
    if (connection->on_close)
        connection->on_close(connection->on_close_arg);
    if (!connection->peer.remote)
        node_release();
    drop_reference(connection);
    return stream;
}

/* Tells the peer why, and frees the stream. */
static void refuse_stream(struct bufferevent *stream, uid_t uid, Wire__Cause cause,
                          struct error *error)
{
    node.counters.refusals++;
    log_limited(LOG_WARNING, "dropped a connection of uid %u: %s", uid, error->text);
    stream_send(stream, FAILURE_MESSAGE(cause, error->text), NULL);
    stream_finish(stream);
}

static size_t unsent_bytes(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->stream));
}

static size_t unread_bytes(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_input(connection->stream));
}

static bool is_backed_up(const struct connection *connection)
{
    size_t max_deferred = connection->peer.remote ? MAX_DEFERRED_REMOTE : MAX_DEFERRED_LOCAL;
    return unsent_bytes(connection) > MAX_UNSENT_BYTES || connection->deferred >= max_deferred;
}

static void count_link_traffic(size_t size)
{
    node.counters.link_messages++;
    node.counters.link_bytes += size;
}

/* Lets in the whole of the next frame, and no more than a little of what follows it. Returns as
 * stream_peek does, and -1 also if the frame would exceed the quota. */
static int admit_frame(struct connection *connection, size_t *size, struct error *error)
{
    int found = stream_peek(connection->stream, FRAME_MAX_BYTES, size, error);
    if (found <= 0)
        return found;
    if (FRAME_HEADER_SIZE + *size <= MAX_UNCHARGED_FRAME || connection->charged_in)
        return 1;
    if (quota_check(connection->peer.uid, RESOURCE_BYTES, *size, error) < 0)
        return -1;
    set_charge(connection, &connection->charged_in, *size);
    bufferevent_setwatermark(connection->stream, EV_READ, 0, FRAME_HEADER_SIZE + *size);
    return 1;
}

static void schedule_next_request(struct connection *connection)
{
    if (connection->stream && unread_bytes(connection) > 0 && !is_backed_up(connection))
        timer_start(connection->next_turn, 0);
}

/* The connection may have been freed when this returns. */
static void handle_message(struct connection *connection, const Wire__Message *message, size_t size)
{
    if (connection->charged_in)
        bufferevent_setwatermark(connection->stream, EV_READ, 0, MAX_UNCHARGED_FRAME);
    set_charge(connection, &connection->charged_in, 0);
    if (connection->peer.remote)
        count_link_traffic(FRAME_HEADER_SIZE + size);
    timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);

    struct request request = {.connection = connection,
                              .id = message->id,
                              .peer = connection->peer,
                              .user = connection->peer.uid,
                              .size = size,
                              .message = message};
    connection->references++; /* the handler may detach it */
    node.handle_request(&request);
    schedule_next_request(connection);
    drop_reference(connection);
}

static void serve_next_request(struct connection *connection)
{
    struct bufferevent *stream = connection->stream;
    if (is_backed_up(connection)) {
        bufferevent_disable(stream, EV_READ);
        return;
    }
    if (!(bufferevent_get_enabled(stream) & EV_READ))
        bufferevent_enable(stream, EV_READ);

    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    size_t size = 0;
    int found = admit_frame(connection, &size, &error);
    if (found > 0)
        found = stream_receive(stream, FRAME_MAX_BYTES, &arena, &message, &error);
    if (found > 0) {
        handle_message(connection, message, size);
    } else if (found < 0) {
        uid_t uid = connection->peer.uid;
        refuse_stream(connection_detach(connection), uid, WIRE__CAUSE__REFUSED, &error);
    }
    arena_release(&arena);
}

static void on_readable(struct bufferevent *stream, void *connection)
{
    serve_next_request(connection);
}

static void on_next_turn(evutil_socket_t unused, short what, void *connection)
{
    serve_next_request(connection);
}

static void on_written(struct bufferevent *stream, void *arg)
{
    struct connection *connection = arg;
    set_charge(connection, &connection->charged_out, 0);
    schedule_next_request(connection);
}

static void on_stream_end(struct bufferevent *stream, short what, void *connection)
{
    bufferevent_free(connection_detach(connection));
}

/* Even a kept connection is dropped if it is stuck in the middle of a frame. */
static void on_idle_timeout(evutil_socket_t unused, short what, void *arg)
{
    struct connection *connection = arg;
    size_t buffered = unread_bytes(connection) + unsent_bytes(connection);
    long progress = labs((long)buffered - (long)connection->buffered_at_last_check);
    connection->buffered_at_last_check = buffered;
    if (progress >= MIN_PROGRESS_BYTES || connection->deferred)
        timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    else if (!connection_is_kept(connection) || buffered > 0)
        bufferevent_free(connection_detach(connection));
}

void connection_serve(struct bufferevent *stream, const struct peer *peer)
{
    struct error error;
    if (node.kind != DAEMON_SITE && peer->uid != node.uid) {
        error_set(&error, "this daemon and its maps belong to another user");
        refuse_stream(stream, peer->uid, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    if (quota_check(peer->uid, RESOURCE_CONNECTIONS, 1, &error) < 0) {
        refuse_stream(stream, peer->uid, WIRE__CAUSE__BUSY, &error);
        return;
    }
    struct connection *connection = xcalloc(1, sizeof *connection);
    *connection = (struct connection){.stream = stream,
                                      .peer = *peer,
                                      .idle_timer = timer_new(on_idle_timeout, connection),
                                      .next_turn = timer_new(on_next_turn, connection),
                                      .references = 1};
    quota_charge(peer->uid, RESOURCE_CONNECTIONS, 1);
    if (!peer->remote)
        node_hold();
    timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    bufferevent_setcb(stream, on_readable, on_written, on_stream_end, connection);
    bufferevent_setwatermark(stream, EV_READ, 0, MAX_UNCHARGED_FRAME);
    bufferevent_enable(stream, EV_READ);
    schedule_next_request(connection);
}

void connection_keep(struct connection *connection, void (*on_close)(void *arg), void *arg)
{
    connection->on_close = on_close;
    connection->on_close_arg = arg;
    if (!connection->stream)
        return;
    if (on_close)
        evtimer_del(connection->idle_timer);
    else
        timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
}

bool connection_is_kept(const struct connection *connection)
{
    return connection->on_close != NULL;
}

void connection_notify(struct connection *connection, Wire__Message *notice)
{
    if (connection->stream && unsent_bytes(connection) <= MAX_UNSENT_BYTES)
        stream_send(connection->stream, notice, NULL);
}

/* Large replies count against the quota, or a user who asks much and reads nothing could fill the
 * daemon's memory with them. A shared blob has been paid for already. */
static bool is_chargeable(const struct connection *connection, const Wire__Message *reply,
                          const struct blob *shared)
{
    if (shared || connection->peer.uid == node.uid)
        return false;
    return wire__message__get_packed_size(reply) > MAX_UNCHARGED_FRAME;
}

static void send_reply(struct connection *connection, const Wire__Message *reply,
                       struct blob *shared)
{
    struct error error;
    Wire__Message *busy = FAILURE_MESSAGE(WIRE__CAUSE__BUSY, error.text);
    bool chargeable = is_chargeable(connection, reply, shared);
    if (chargeable && quota_check(connection->peer.uid, RESOURCE_BYTES, 0, &error) < 0) {
        busy->id = reply->id;
        reply = busy;
    }
    if (connection->peer.remote)
        count_link_traffic(stream_send(connection->stream, reply, shared));
    else
        stream_send_now(connection->stream, reply, shared);
    if (chargeable)
        set_charge(connection, &connection->charged_out, unsent_bytes(connection));
}

struct request *request_defer(struct request *request)
{
    struct request *copy = xcalloc(1, sizeof *copy);
    *copy = *request;
    copy->message = NULL;
    copy->connection->references++;
    copy->connection->deferred++;
    quota_charge(copy->user, RESOURCE_BYTES, (int64_t)copy->size);
    return copy;
}

static void free_deferred_request(struct request *request)
{
    struct connection *connection = request->connection;
    quota_charge(request->user, RESOURCE_BYTES, -(int64_t)request->size);
    free(request);

    connection->deferred--;
    if (connection->stream && !connection_is_kept(connection))
        timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    schedule_next_request(connection);
    drop_reference(connection);
}

void request_reply_sharing(struct request *request, Wire__Message *reply, struct blob *shared)
{
    reply->id = request->id;
    if (request->connection->stream)
        send_reply(request->connection, reply, shared);
    if (!request->message)
        free_deferred_request(request);
}

void request_reply(struct request *request, Wire__Message *reply)
{
    request_reply_sharing(request, reply, NULL);
}

void request_fail(struct request *request, Wire__Cause cause, const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    request_fail_with(request, cause, &error);
}

void request_fail_with(struct request *request, Wire__Cause cause, const struct error *error)
{
    Wire__Message *reply = FAILURE_MESSAGE(cause, (char *)error->text);
    reply->failure->hint_length = (uint32_t)error->hint_length;
    node.counters.refusals++;
    request_reply(request, reply);
}

void request_reply_all(struct requests *requests, const Wire__Message *reply)
{
    struct request *request = TAILQ_FIRST(requests);
    TAILQ_INIT(requests);
    while (request) {
        struct request *next = TAILQ_NEXT(request, queue);
        Wire__Message copy = *reply;
        request_reply(request, &copy);
        request = next;
    }
}
