/* OpenSSL reads and writes memory here, and we move the bytes. The session's user gets one end of a
 * socket pair, so that a link looks the same as over TCP. */
#include "daemon/net/pmix/dvm_session.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "daemon/net/pmix/dvm_blob.h"
#include "daemon/net/pmix/dvm_listener.h"
#include "daemon/net/tls.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    /* A larger message goes as a blob. */
    MAX_INLINE_BYTES = 4096,
    MAX_RECORD_BYTES = 2 * MAX_INLINE_BYTES,
    HANDSHAKE_TIMEOUT_MS = 10000,
    MAX_ACCEPTED_SESSIONS = 8192,
    /* The pause between two tries for a token is random, and grows with the time spent. */
    FIRST_TOKEN_PAUSE_MS = 2,
    TOKEN_PAUSE_DIVISOR = 2,
    MAX_TOKEN_PAUSE_MS = 2000,
};

struct dvm_session {
    struct dvm_kvs *kvs;
    char id[MAP_ID_LENGTH + 1];
    bool accepting;
    uint32_t records_sent;
    uint32_t records_awaited;
    bool has_peer;                /* a connect request has been sent or received */
    struct dvm_kvs_lookup lookup; /* of a token, the next record, or a blob that the last named */
    char listener_id[MAP_ID_LENGTH + 1];
    uint32_t slot; /* of the listener, which was tried last */
    int64_t dialled_ms;
    uint32_t blob_message_id;
    struct key blob_key;

    SSL *tls;
    struct key key;
    struct event *handshake_timer; /* on the accepting side only */
    dvm_session_opened *on_open;   /* NULL once it has been called */
    void *arg;
    struct bufferevent *stream; /* our end of the socket pair; NULL during the handshake */
};

static struct table accepted_sessions; /* by id */

static void format_record_key(const struct dvm_session *session, bool from_listener,
                              uint32_t number, char key[DVM_KVS_KEY_SIZE])
{
    snprintf(key, DVM_KVS_KEY_SIZE, "rankenv.%s.%s.%" PRIu32, session->id,
             from_listener ? "down" : "up", number);
}

/* An empty record is the last. */
static void send_record(struct dvm_session *session, const void *bytes, size_t size)
{
    char key[DVM_KVS_KEY_SIZE];
    char next_key[DVM_KVS_KEY_SIZE];
    format_record_key(session, session->accepting, session->records_sent++, key);
    format_record_key(session, session->accepting, session->records_sent, next_key);
    dvm_kvs_send(session->kvs, key, bytes, size, size > 0 ? next_key : NULL);
}

void dvm_session_close(struct dvm_session *session)
{
    dvm_kvs_cancel(session->kvs, &session->lookup);
    if (session->has_peer)
        send_record(session, NULL, 0);
    if (session->accepting)
        table_remove(&accepted_sessions, session->id);
    if (session->stream)
        stream_finish(session->stream);
    if (session->handshake_timer)
        event_free(session->handshake_timer);
    SSL_free(session->tls);
    explicit_bzero(session, sizeof *session);
    free(session);
}

/* Closes the session, and reports the failure if it had not yet opened. */
static void end_session(struct dvm_session *session)
{
    dvm_session_opened *on_open = session->on_open;
    void *arg = session->arg;
    dvm_session_close(session);
    if (on_open)
        on_open(arg, NULL);
}

static void take_tls_output(struct dvm_session *session, struct buffer *into)
{
    BIO *output = SSL_get_wbio(session->tls);
    int size = (int)BIO_ctrl_pending(output);
    if (size > 0)
        BIO_read(output, check_oom(buffer_extend(into, (size_t)size)), size);
}

static void send_tls_output(struct dvm_session *session)
{
    struct buffer record = {0};
    take_tls_output(session, &record);
    send_record(session, record.data, record.size);
    buffer_release(&record);
}

/* Packs the message, or publishes it as a blob and packs a reference to that. The message's id
 * stays out of a blob, so that the same answer to many daemons is the same blob. */
static int pack_message(struct dvm_session *session, Wire__Message *message, struct buffer *frame)
{
    struct error ignored;
    if (wire__message__get_packed_size(message) <= MAX_INLINE_BYTES)
        return frame_pack(&message->base, frame, &ignored);

    Wire__BlobReference reference = WIRE__BLOB_REFERENCE__INIT;
    Wire__Message *stand_in = MESSAGE(BLOB_REFERENCE, blob_reference, &reference);
    stand_in->id = message->id;
    message->id = 0;
    if (frame_pack(&message->base, frame, &ignored) < 0)
        return -1;
    if (dvm_blob_publish(session->kvs, frame, &reference) < 0)
        return -1;
    buffer_truncate(frame, 0);
    return frame_pack(&stand_in->base, frame, &ignored);
}

/* Sends the peer the next message of our user. Returns as stream_receive does. */
static int send_next_message(struct dvm_session *session)
{
    struct arena arena = {0};
    struct buffer frame = {0};
    struct error ignored;
    Wire__Message *message = NULL;
    int result = stream_receive(session->stream, FRAME_MAX_BYTES, &arena, &message, &ignored);
    if (result <= 0)
        goto out;
    result = -1;
    if (pack_message(session, message, &frame) < 0)
        goto out;
    if (SSL_write(session->tls, frame.data, (int)frame.size) <= 0)
        goto out;
    send_tls_output(session);
    result = 1;
out:
    buffer_release(&frame);
    arena_release(&arena);
    return result;
}

static void on_stream_readable(struct bufferevent *stream, void *session)
{
    int result = 1;
    while (result > 0)
        result = send_next_message(session);
    if (result < 0)
        end_session(session);
}

static void on_stream_end(struct bufferevent *stream, short what, void *session)
{
    end_session(session);
}

/* These are real sockets, because one end of a bufferevent pair isn't told when the other is freed.
 */
static int open_stream(struct dvm_session *session)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    session->stream = check_oom(bufferevent_socket_new(node.base, ends[0], BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(session->stream, on_stream_readable, NULL, on_stream_end, session);
    bufferevent_enable(session->stream, EV_READ | EV_WRITE);
    if (session->handshake_timer)
        evtimer_del(session->handshake_timer);

    struct bufferevent *users_end = check_oom(bufferevent_socket_new(
        node.base, ends[1], BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS));
    dvm_session_opened *on_open = session->on_open;
    session->on_open = NULL;
    on_open(session->arg, users_end);
    return 0;
}

/* Returns 1 when the handshake is over, 0 if it needs another record, or -1. */
static int advance_handshake(struct dvm_session *session)
{
    ERR_clear_error();
    int result = SSL_do_handshake(session->tls);
    if (result == 1)
        return 1;
    return SSL_get_error(session->tls, result) == SSL_ERROR_WANT_READ ? 0 : -1;
}

/* The dialler's last flight then waits in TLS's output, to share a record with its first frame. */
static int finish_handshake(struct dvm_session *session)
{
    if (advance_handshake(session) != 1)
        return -1;
    /* Otherwise a certificate made the session, and not the pre-shared key. */
    if (SSL_session_reused(session->tls) != 1)
        return -1;
    return open_stream(session);
}

static void on_record(void *arg, const uint8_t *record, size_t size);

static int await_record(struct dvm_session *session)
{
    format_record_key(session, !session->accepting, session->records_awaited++,
                      session->lookup.key);
    session->lookup.on_value = on_record;
    return dvm_kvs_await(session->kvs, &session->lookup);
}

/* Returns NULL unless the bytes are exactly one frame. */
static Wire__Message *unpack_frame(const void *frame, size_t size, struct arena *arena)
{
    size_t used = 0;
    Wire__Message *message = frame_read(&wire__message__descriptor, frame, size, &used, arena);
    return used == size ? message : NULL;
}

static int receive_blob(struct dvm_session *session, const uint8_t *encrypted, size_t size)
{
    struct arena arena = {0};
    struct buffer frame = {0};
    int result = -1;
    if (dvm_blob_decrypt(encrypted, size, &session->blob_key, &frame) < 0)
        goto out;
    Wire__Message *message = unpack_frame(frame.data, frame.size, &arena);
    if (!message)
        goto out;
    message->id = session->blob_message_id;
    stream_send(session->stream, message, NULL);
    result = await_record(session);
out:
    buffer_release(&frame);
    arena_release(&arena);
    return result;
}

static void on_blob(void *session, const uint8_t *encrypted, size_t size)
{
    if (receive_blob(session, encrypted, size) < 0)
        end_session(session);
}

static int fetch_blob(struct dvm_session *session, const Wire__Message *stand_in)
{
    const Wire__BlobReference *reference = stand_in->blob_reference;
    if (reference->key.len != KEY_SIZE)
        return -1;
    if (!text_copy(session->lookup.key, DVM_KVS_KEY_SIZE, reference->name))
        return -1;
    memcpy(session->blob_key.bytes, reference->key.data, KEY_SIZE);
    session->blob_message_id = stand_in->id;
    session->lookup.on_value = on_blob;
    return dvm_kvs_fetch(session->kvs, &session->lookup);
}

/* Passes on the frame that TLS has decrypted, if there is one, and starts the next lookup. */
static int receive_frame(struct dvm_session *session)
{
    uint8_t frame[MAX_RECORD_BYTES];
    ERR_clear_error();
    int size = SSL_read(session->tls, frame, sizeof frame);
    if (size <= 0) {
        if (SSL_get_error(session->tls, size) != SSL_ERROR_WANT_READ)
            return -1;
        return await_record(session);
    }
    struct arena arena = {0};
    const Wire__Message *message = unpack_frame(frame, (size_t)size, &arena);
    int result = -1;
    if (message && MESSAGE_IS(message, BLOB_REFERENCE)) {
        result = fetch_blob(session, message);
    } else if (message) {
        check_oom_status(bufferevent_write(session->stream, frame, (size_t)size));
        result = await_record(session);
    }
    arena_release(&arena);
    return result;
}

static int feed_tls(struct dvm_session *session, const uint8_t *bytes, size_t size)
{
    if (size == 0 || size > MAX_RECORD_BYTES)
        return -1;
    return BIO_write(SSL_get_rbio(session->tls), bytes, (int)size) == (int)size ? 0 : -1;
}

static int receive_record(struct dvm_session *session, const uint8_t *record, size_t size)
{
    if (feed_tls(session, record, size) < 0)
        return -1;
    if (!session->stream && finish_handshake(session) < 0)
        return -1;
    return receive_frame(session);
}

static void on_record(void *arg, const uint8_t *record, size_t size)
{
    struct dvm_session *session = arg;
    if (receive_record(session, record, size) < 0)
        end_session(session);
}

static struct dvm_session *create_session(struct dvm_kvs *kvs, bool accepting,
                                          const struct key *key, dvm_session_opened *on_open,
                                          void *arg)
{
    struct dvm_session *session = xcalloc(1, sizeof *session);
    *session = (struct dvm_session){.kvs = kvs,
                                    .accepting = accepting,
                                    .lookup.arg = session,
                                    .key = *key,
                                    .on_open = on_open,
                                    .arg = arg};
    session->tls = tls_create(accepting, &session->key);
    SSL_set_bio(session->tls, check_oom(BIO_new(BIO_s_mem())), check_oom(BIO_new(BIO_s_mem())));
    if (accepting)
        SSL_set_accept_state(session->tls);
    else
        SSL_set_connect_state(session->tls);
    return session;
}

static int send_connect_request(struct dvm_session *session, const char *request_key)
{
    char first_key[DVM_KVS_KEY_SIZE];
    struct buffer request = {0};
    if (await_record(session) < 0)
        return -1;
    check_oom_status(buffer_append(&request, session->id, MAP_ID_LENGTH));
    take_tls_output(session, &request);
    format_record_key(session, false, 0, first_key);
    dvm_kvs_send(session->kvs, request_key, request.data, request.size, first_key);
    buffer_release(&request);
    session->has_peer = true;
    return 0;
}

static uint32_t random_below(uint32_t limit)
{
    uint32_t number = 0;
    io_random(&number, sizeof number);
    return number % limit;
}

static void on_token(void *arg, const uint8_t *token, size_t size);

static int fetch_token(struct dvm_session *session)
{
    session->slot = (session->slot + 1) % DVM_LISTENER_SLOTS;
    dvm_listener_token_key(session->listener_id, session->slot, session->lookup.key);
    session->lookup.on_value = on_token;
    return dvm_kvs_fetch(session->kvs, &session->lookup);
}

static void on_pause_over(void *session, const uint8_t *unused, size_t size)
{
    if (fetch_token(session) < 0)
        end_session(session);
}

static int pause_before_next_token(struct dvm_session *session)
{
    int64_t spent_ms = io_now_ms() - session->dialled_ms;
    int64_t limit_ms = FIRST_TOKEN_PAUSE_MS + spent_ms / TOKEN_PAUSE_DIVISOR;
    if (limit_ms > MAX_TOKEN_PAUSE_MS)
        limit_ms = MAX_TOKEN_PAUSE_MS;
    text_copy(session->lookup.key, DVM_KVS_KEY_SIZE, session->id);
    session->lookup.on_value = on_pause_over;
    return dvm_kvs_sleep(session->kvs, &session->lookup, random_below((uint32_t)limit_ms));
}

static void on_token(void *arg, const uint8_t *token, size_t size)
{
    struct dvm_session *session = arg;
    char request_key[DVM_KVS_KEY_SIZE];
    int result;
    if (dvm_listener_read_token(token, size, request_key))
        result = send_connect_request(session, request_key);
    else
        result = pause_before_next_token(session);
    if (result < 0)
        end_session(session);
}

struct dvm_session *dvm_session_dial(struct dvm_kvs *kvs, const char *listener_id,
                                     const struct key *key, dvm_session_opened *on_open, void *arg)
{
    struct error ignored;
    struct dvm_session *session = create_session(kvs, false, key, on_open, arg);
    text_copy(session->listener_id, sizeof session->listener_id, listener_id);
    session->slot = random_below(DVM_LISTENER_SLOTS);
    session->dialled_ms = io_now_ms();
    if (ticket_new_id(session->id, &ignored) < 0)
        goto fail;
    if (advance_handshake(session) < 0)
        goto fail;
    if (fetch_token(session) < 0)
        goto fail;
    return session;
fail:
    dvm_session_close(session);
    return NULL;
}

bool dvm_session_awaits_token(const struct dvm_session *session)
{
    return !session->has_peer;
}

static void on_handshake_timeout(evutil_socket_t unused, short what, void *session)
{
    end_session(session);
}

static bool may_accept(const char *id)
{
    if (strspn(id, "0123456789abcdef") != MAP_ID_LENGTH)
        return false;
    return !table_get(&accepted_sessions, id) && accepted_sessions.count < MAX_ACCEPTED_SESSIONS;
}

static int answer_first_flight(struct dvm_session *session, const uint8_t *flight, size_t size)
{
    if (feed_tls(session, flight, size) < 0)
        return -1;
    if (advance_handshake(session) < 0)
        return -1;
    if (await_record(session) < 0)
        return -1;
    send_tls_output(session);
    return 0;
}

void dvm_session_accept(struct dvm_kvs *kvs, const uint8_t *request, size_t size,
                        const struct key *key, dvm_session_opened *on_open)
{
    char id[MAP_ID_LENGTH + 1] = {0};
    if (size > MAP_ID_LENGTH)
        memcpy(id, request, MAP_ID_LENGTH);
    if (!may_accept(id)) {
        on_open(NULL, NULL);
        return;
    }
    struct dvm_session *session = create_session(kvs, true, key, on_open, NULL);
    text_copy(session->id, sizeof session->id, id);
    check_oom_status(table_put(&accepted_sessions, session->id, session));
    session->has_peer = true;
    session->handshake_timer = timer_new(on_handshake_timeout, session);
    timer_start(session->handshake_timer, HANDSHAKE_TIMEOUT_MS);
    if (answer_first_flight(session, request + MAP_ID_LENGTH, size - MAP_ID_LENGTH) < 0)
        end_session(session);
}
