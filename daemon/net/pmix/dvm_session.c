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
#include "daemon/net/pmix/seal.h"
#include "daemon/net/tls.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    /* A larger frame goes as a parcel. */
    MAX_ENCLOSED_LENGTH = 4096,
    MAX_LETTER_LENGTH = 2 * MAX_ENCLOSED_LENGTH,
    HANDSHAKE_MS = 10000,
    MAX_ACCEPTED = 8192,
};

struct line {
    struct box *box;
    char id[MAP_ID_LENGTH + 1];
    bool accepting;
    uint32_t sent;
    uint32_t received;
    bool peer_listens;
    struct box_wait wait; /* for the next letter, or for the parcel that the last one named */
    uint32_t parcel_id;
    struct key parcel_key;

    SSL *tls;
    struct key key;
    struct event *deadline;
    line_opened *opened; /* NULL once it has been called */
    void *arg;
    struct bufferevent *stream; /* our end of what `opened` was given */
};

static struct table accepted;

static void name_letter(const struct line *line, bool from_listener, uint32_t number,
                        char key[BOX_KEY_SIZE])
{
    snprintf(key, BOX_KEY_SIZE, "rankenv.%s.%s.%" PRIu32, line->id, from_listener ? "down" : "up",
             number);
}

static void send_letter(struct line *line, const void *bytes, size_t size)
{
    char key[BOX_KEY_SIZE];
    name_letter(line, line->accepting, line->sent++, key);
    box_send(line->box, key, bytes, size);
}

void line_cancel(struct line *line)
{
    box_cancel(line->box, &line->wait);
    if (line->peer_listens)
        send_letter(line, NULL, 0);
    if (line->accepting)
        table_remove(&accepted, line->id);
    if (line->stream)
        stream_finish(line->stream);
    if (line->deadline)
        event_free(line->deadline);
    SSL_free(line->tls);
    explicit_bzero(line, sizeof *line);
    free(line);
}

static void end(struct line *line)
{
    line_opened *opened = line->opened;
    void *arg = line->arg;
    line_cancel(line);
    if (opened)
        opened(arg, NULL);
}

static void take_output(struct line *line, struct buffer *into)
{
    BIO *output = SSL_get_wbio(line->tls);
    int size = (int)BIO_ctrl_pending(output);
    if (size > 0)
        BIO_read(output, check_oom(buffer_extend(into, (size_t)size)), size);
}

static void send_output(struct line *line)
{
    struct buffer letter = {0};
    take_output(line, &letter);
    send_letter(line, letter.data, letter.size);
    buffer_release(&letter);
}

/* The message's id stays out of a parcel, so that the same answer to many is the same parcel. */
static int wrap(struct line *line, Wire__Message *message, struct buffer *frame)
{
    struct error error;
    if (wire__message__get_packed_size(message) <= MAX_ENCLOSED_LENGTH)
        return frame_pack(&message->base, frame, &error);
    Wire__Parcel parcel = WIRE__PARCEL__INIT;
    Wire__Message *notice = MESSAGE(PARCEL, parcel, &parcel);
    notice->id = message->id;
    message->id = 0;
    if (frame_pack(&message->base, frame, &error) < 0 ||
        parcel_publish(line->box, frame, &parcel) < 0)
        return -1;
    buffer_truncate(frame, 0);
    return frame_pack(&notice->base, frame, &error);
}

static void stream_readable(struct bufferevent *stream, void *arg)
{
    struct line *line = arg;
    int found;
    do {
        struct arena arena = {0};
        struct buffer frame = {0};
        struct error error;
        Wire__Message *message = NULL;
        found = stream_receive(stream, FRAME_MAX_BYTES, &arena, &message, &error);
        if (found > 0 && (wrap(line, message, &frame) < 0 ||
                          SSL_write(line->tls, frame.data, (int)frame.size) <= 0))
            found = -1;
        if (found > 0)
            send_output(line);
        buffer_release(&frame);
        arena_release(&arena);
    } while (found > 0);
    if (found < 0)
        end(line);
}

static void stream_ended(struct bufferevent *stream, short what, void *line)
{
    end(line);
}

/* Sockets, because one end of a bufferevent pair isn't told when the other is freed. */
static int open_stream(struct line *line)
{
    int ends[2];
    if (SSL_session_reused(line->tls) != 1 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    line->stream = check_oom(bufferevent_socket_new(node.base, ends[0], BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(line->stream, stream_readable, NULL, stream_ended, line);
    bufferevent_enable(line->stream, EV_READ | EV_WRITE);
    if (line->deadline)
        evtimer_del(line->deadline);
    line_opened *opened = line->opened;
    line->opened = NULL;
    opened(line->arg, check_oom(bufferevent_socket_new(
                          node.base, ends[1], BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)));
    return 0;
}

/* Returns 1 when the handshake is over, 0 if it needs another letter, or -1. */
static int shake(struct line *line)
{
    ERR_clear_error();
    int result = SSL_do_handshake(line->tls);
    return result == 1 ? 1 : SSL_get_error(line->tls, result) == SSL_ERROR_WANT_READ ? 0 : -1;
}

static void letter_came(void *arg, const uint8_t *letter, size_t size);

static int await_letter(struct line *line)
{
    name_letter(line, !line->accepting, line->received++, line->wait.key);
    line->wait.found = letter_came;
    return box_await(line->box, &line->wait) ? 0 : -1;
}

static Wire__Message *unpack(const void *frame, size_t size, struct arena *arena)
{
    size_t used = 0;
    Wire__Message *message = frame_read(&wire__message__descriptor, frame, size, &used, arena);
    return used == size ? message : NULL;
}

static void parcel_came(void *arg, const uint8_t *sealed, size_t size)
{
    struct line *line = arg;
    struct arena arena = {0};
    struct buffer frame = {0};
    Wire__Message *message = seal_open(sealed, size, &line->parcel_key, &frame) == 0
                                 ? unpack(frame.data, frame.size, &arena)
                                 : NULL;
    if (message) {
        message->id = line->parcel_id;
        stream_send(line->stream, message, NULL);
    }
    if (!message || await_letter(line) < 0)
        end(line);
    buffer_release(&frame);
    arena_release(&arena);
}

static int fetch_parcel(struct line *line, const Wire__Message *notice)
{
    const Wire__Parcel *parcel = notice->parcel;
    if (parcel->key.len != KEY_SIZE || !text_copy(line->wait.key, BOX_KEY_SIZE, parcel->name))
        return -1;
    memcpy(line->parcel_key.bytes, parcel->key.data, KEY_SIZE);
    line->parcel_id = notice->id;
    line->wait.found = parcel_came;
    return box_fetch(line->box, &line->wait) ? 0 : -1;
}

static int read_frame(struct line *line)
{
    uint8_t frame[MAX_LETTER_LENGTH];
    ERR_clear_error();
    int size = SSL_read(line->tls, frame, sizeof frame);
    if (size <= 0)
        return SSL_get_error(line->tls, size) == SSL_ERROR_WANT_READ ? await_letter(line) : -1;
    struct arena arena = {0};
    const Wire__Message *message = unpack(frame, (size_t)size, &arena);
    int result = -1;
    if (message && MESSAGE_IS(message, PARCEL)) {
        result = fetch_parcel(line, message);
    } else if (message) {
        check_oom_status(bufferevent_write(line->stream, frame, (size_t)size));
        result = await_letter(line);
    }
    arena_release(&arena);
    return result;
}

static bool feed(struct line *line, const uint8_t *bytes, size_t size)
{
    return size > 0 && size <= MAX_LETTER_LENGTH &&
           BIO_write(SSL_get_rbio(line->tls), bytes, (int)size) == (int)size;
}

/* The dialler's last flight waits in TLS's output, to share a letter with its first frame. */
static void letter_came(void *arg, const uint8_t *letter, size_t size)
{
    struct line *line = arg;
    line->peer_listens = size > 0;
    if (!feed(line, letter, size) ||
        (!line->stream && (shake(line) <= 0 || open_stream(line) < 0)) || read_frame(line) < 0)
        end(line);
}

static struct line *create(struct box *box, bool accepting, const struct key *key,
                           line_opened *opened, void *arg)
{
    struct line *line = xcalloc(1, sizeof *line);
    *line = (struct line){.box = box,
                          .accepting = accepting,
                          .wait.arg = line,
                          .key = *key,
                          .opened = opened,
                          .arg = arg};
    line->tls = tls_create(accepting, &line->key);
    SSL_set_bio(line->tls, check_oom(BIO_new(BIO_s_mem())), check_oom(BIO_new(BIO_s_mem())));
    (accepting ? SSL_set_accept_state : SSL_set_connect_state)(line->tls);
    return line;
}

struct line *line_dial(struct box *box, const char *door, const struct key *key,
                       line_opened *opened, void *arg)
{
    struct error error;
    struct line *line = create(box, false, key, opened, arg);
    if (ticket_new_id(line->id, &error) < 0 || shake(line) < 0 || await_letter(line) < 0) {
        line_cancel(line);
        return NULL;
    }
    struct buffer knock = {0};
    check_oom_status(buffer_append(&knock, line->id, MAP_ID_LENGTH));
    take_output(line, &knock);
    box_send(box, door, knock.data, knock.size);
    buffer_release(&knock);
    return line;
}

static void give_up(evutil_socket_t unused, short what, void *line)
{
    end(line);
}

void line_accept(struct box *box, const uint8_t *knock, size_t size, const struct key *key,
                 line_opened *opened)
{
    char id[MAP_ID_LENGTH + 1] = {0};
    if (size > MAP_ID_LENGTH)
        memcpy(id, knock, MAP_ID_LENGTH);
    if (strspn(id, "0123456789abcdef") != MAP_ID_LENGTH || table_get(&accepted, id) ||
        accepted.count >= MAX_ACCEPTED) {
        opened(NULL, NULL);
        return;
    }
    struct line *line = create(box, true, key, opened, NULL);
    text_copy(line->id, sizeof line->id, id);
    check_oom_status(table_put(&accepted, line->id, line));
    line->peer_listens = true;
    line->deadline = timer_new(give_up, line);
    timer_start(line->deadline, HANDSHAKE_MS);
    if (!feed(line, knock + MAP_ID_LENGTH, size - MAP_ID_LENGTH) || shake(line) < 0 ||
        await_letter(line) < 0)
        end(line);
    else
        send_output(line);
}
