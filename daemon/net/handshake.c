/* The answer to a Hello is Done or a Failure. While its munged is slow, the listener first sends a
 * Failure with the cause BUSY, which ends nothing. If the dialler then runs out of time, it can
 * name the cause instead of suspecting the network. */
#include "daemon/net/handshake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/net/credential.h"
#include "daemon/net/tls.h"
#include "proto/util/program.h"

enum {
    MAX_PLAIN_FRAME_BYTES = 4096
};

struct handshake {
    int fd;                             /* -1 once the TLS stream owns it */
    struct event *connect_event;        /* or a timer that reports a connect that failed at once */
    int connect_errno;                  /* of the latter */
    struct credential_task *credential; /* while it runs */
    struct bufferevent *stream;         /* first the plain one, then TLS */
    struct contact contact;             /* on the dialling side */
    struct key key;
    uid_t peer;
    bool is_delayed;
    struct error delay;
    handshake_done *done;
    void *arg;
};

void handshake_cancel(struct handshake *handshake)
{
    if (!handshake)
        return;
    credential_cancel(handshake->credential);
    if (handshake->connect_event)
        event_free(handshake->connect_event);
    if (handshake->stream)
        bufferevent_free(handshake->stream);
    if (handshake->fd >= 0)
        close(handshake->fd);
    explicit_bzero(&handshake->key, sizeof handshake->key);
    free(handshake);
}

const struct error *handshake_delay(const struct handshake *handshake)
{
    return handshake && handshake->is_delayed ? &handshake->delay : NULL;
}

static struct handshake *create_handshake(int fd, handshake_done *done, void *arg)
{
    struct handshake *handshake = xcalloc(1, sizeof *handshake);
    handshake->fd = fd;
    handshake->done = done;
    handshake->arg = arg;
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return handshake;
}

static void finish_handshake(struct handshake *handshake, const struct link_result *result)
{
    handshake_done *done = handshake->done;
    void *arg = handshake->arg;
    uid_t peer = handshake->peer;
    handshake_cancel(handshake);
    done(arg, result, peer);
}

static void fail_with_error(struct handshake *handshake, enum link_failure failure,
                            const struct error *error)
{
    finish_handshake(handshake, &(struct link_result){.failure = failure, .error = *error});
}

static void fail_with_text(struct handshake *handshake, enum link_failure failure, const char *text)
{
    struct error error;
    error_set(&error, "%s", text);
    fail_with_error(handshake, failure, &error);
}

static void on_tls_event(struct bufferevent *stream, short what, void *arg)
{
    struct handshake *handshake = arg;
    if (!(what & BEV_EVENT_CONNECTED) || !tls_confirm(stream)) {
        fail_with_text(handshake, LINK_SILENT, "the TLS handshake failed");
        return;
    }
    bufferevent_setcb(stream, NULL, NULL, NULL, NULL);
    handshake->stream = NULL;
    finish_handshake(handshake, &(struct link_result){.stream = stream});
}

static void start_tls(struct handshake *handshake, bool accepting)
{
    handshake->is_delayed = false;
    bufferevent_free(handshake->stream);
    handshake->stream = tls_start(handshake->fd, accepting, &handshake->key);
    handshake->fd = -1;
    bufferevent_setcb(handshake->stream, NULL, NULL, on_tls_event, handshake);
    bufferevent_enable(handshake->stream, EV_READ | EV_WRITE);
}

/* The socket is new and the frame is small, so it goes at once or the peer has gone. */
static void send_plain(struct handshake *handshake, const Wire__Message *message)
{
    struct buffer frame = {0};
    struct error error;
    check_oom_status(frame_pack(&message->base, &frame, &error));
    send(handshake->fd, frame.data, frame.size, MSG_NOSIGNAL);
    buffer_release(&frame);
}

static void on_hang_up(struct bufferevent *stream, short what, void *arg)
{
    struct handshake *handshake = arg;
    if (handshake->is_delayed)
        fail_with_error(handshake, LINK_SILENT, &handshake->delay);
    else
        fail_with_text(handshake, LINK_SILENT, "the other end hung up");
}

static void await_plain_frame(struct handshake *handshake, bufferevent_data_cb on_readable)
{
    handshake->stream = check_oom(bufferevent_socket_new(node.base, handshake->fd, 0));
    bufferevent_setcb(handshake->stream, on_readable, NULL, on_hang_up, handshake);
    bufferevent_enable(handshake->stream, EV_READ);
}

static void record_delay(void *arg, const struct error *delay)
{
    struct handshake *handshake = arg;
    handshake->is_delayed = true;
    handshake->delay = *delay;
}

/* The accepting side. */

static void send_failure(struct handshake *handshake, Wire__Cause cause, const struct error *error)
{
    Wire__Message *message = FAILURE_MESSAGE(cause, (char *)error->text);
    message->failure->hint_length = (uint32_t)error->hint_length;
    send_plain(handshake, message);
}

static void refuse_dialler(struct handshake *handshake, const struct error *error)
{
    send_failure(handshake, WIRE__CAUSE__REFUSED, error);
    fail_with_error(handshake, LINK_DENIED, error);
}

static void tell_dialler_of_delay(void *handshake, const struct error *delay)
{
    record_delay(handshake, delay);
    send_failure(handshake, WIRE__CAUSE__BUSY, delay);
}

static void on_credential_checked(void *arg, const struct credential *credential,
                                  const struct error *error)
{
    struct handshake *handshake = arg;
    handshake->credential = NULL;
    if (!credential) {
        refuse_dialler(handshake, error);
        return;
    }
    handshake->key = credential->key;
    handshake->peer = credential->peer;
    send_plain(handshake, BARE_MESSAGE(DONE, done));
    start_tls(handshake, true);
}

static void on_hello_readable(struct bufferevent *stream, void *arg)
{
    struct handshake *handshake = arg;
    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    int found = stream_receive(stream, MAX_PLAIN_FRAME_BYTES, &arena, &message, &error);
    if (found > 0 && !MESSAGE_IS(message, HELLO))
        found = error_set(&error, "a request came before the handshake");
    if (found < 0) {
        refuse_dialler(handshake, &error);
    } else if (found > 0) {
        /* One connection gets one check, whatever else it sends. */
        bufferevent_disable(stream, EV_READ);
        handshake->credential = credential_check(message->hello, on_credential_checked,
                                                 tell_dialler_of_delay, handshake);
    }
    arena_release(&arena);
}

struct handshake *handshake_accept(int fd, handshake_done *done, void *arg)
{
    struct handshake *handshake = create_handshake(fd, done, arg);
    await_plain_frame(handshake, on_hello_readable);
    return handshake;
}

/* The dialling side. */

static void read_failure(const Wire__Failure *failure, struct error *error)
{
    error_set(error, "%s", failure->text);
    error_set_code(error, ERROR_AUTHENTICATION);
    if (failure->hint_length < strlen(error->text))
        error->hint_length = failure->hint_length;
}

/* Returns whether the frame only told of a delay, so that the real answer is still to be read. */
static bool read_answer(struct handshake *handshake)
{
    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    bool told_of_delay = false;
    int found = stream_receive(handshake->stream, MAX_PLAIN_FRAME_BYTES, &arena, &message, &error);
    if (found < 0)
        fail_with_error(handshake, LINK_DENIED, &error);
    if (found <= 0)
        goto out;
    if (!MESSAGE_IS(message, FAILURE)) {
        start_tls(handshake, false);
        goto out;
    }
    read_failure(message->failure, &error);
    told_of_delay = message->failure->cause == WIRE__CAUSE__BUSY;
    if (told_of_delay)
        record_delay(handshake, &error);
    else
        fail_with_error(handshake, LINK_DENIED, &error);
out:
    arena_release(&arena);
    return told_of_delay;
}

static void on_answer_readable(struct bufferevent *stream, void *handshake)
{
    while (read_answer(handshake))
        continue;
}

static void on_credential_made(void *arg, const struct credential *credential,
                               const struct error *error)
{
    struct handshake *handshake = arg;
    handshake->credential = NULL;
    handshake->is_delayed = false;
    if (!credential) {
        struct link_result failure = {
            .failure = error->code == ERROR_NOT_YET ? LINK_SILENT : LINK_DENIED, .error = *error};
        error_set_code(&failure.error, ERROR_AUTHENTICATION);
        finish_handshake(handshake, &failure);
        return;
    }
    handshake->key = credential->key;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.key_fingerprint = handshake->contact.key;
    if (credential->munge_text)
        hello.munge_credential = credential->munge_text;
    send_plain(handshake, MESSAGE(HELLO, hello, &hello));
    await_plain_frame(handshake, on_answer_readable);
    /* This takes a while, and now overlaps with the listener's check. */
    tls_prepare();
}

static void on_connect_done(evutil_socket_t fd, short what, void *arg)
{
    struct handshake *handshake = arg;
    int cause = handshake->connect_errno;
    socklen_t size = sizeof cause;
    if (!cause && getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) < 0)
        cause = errno;
    if (cause) {
        fail_with_text(handshake, cause == ECONNREFUSED ? LINK_CLOSED : LINK_SILENT,
                       strerror(cause));
        return;
    }
    handshake->credential =
        credential_make(&handshake->contact, on_credential_made, record_delay, handshake);
}

/* Returns 0 or an errno. */
static int start_connect(int fd, const struct sockaddr *address, socklen_t size)
{
    if (connect(fd, address, size) < 0 && errno != EINPROGRESS)
        return errno;
    return 0;
}

struct handshake *handshake_dial(const struct sockaddr *address, socklen_t size,
                                 const struct contact *contact, handshake_done *done, void *arg)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int cause = fd < 0 ? errno : start_connect(fd, address, size);
    struct handshake *handshake = create_handshake(fd, done, arg);
    handshake->contact = *contact;
    handshake->connect_errno = cause;
    if (cause) {
        handshake->connect_event = timer_new(on_connect_done, handshake);
        timer_start(handshake->connect_event, 0);
    } else {
        handshake->connect_event =
            check_oom(event_new(node.base, fd, EV_WRITE, on_connect_done, handshake));
        event_add(handshake->connect_event, NULL);
    }
    return handshake;
}
