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
    MAX_HELLO_LENGTH = 4096
};

struct handshake {
    int fd;                     /* -1 once the TLS stream owns it */
    struct event *pending;      /* the connect, or a failure to report from the loop */
    struct bufferevent *stream; /* first the plain one, then TLS */
    struct contact contact;
    struct key key;
    uid_t peer;
    struct link_result result;
    handshake_done *done;
    void *arg;
};

void handshake_cancel(struct handshake *handshake)
{
    if (!handshake)
        return;
    if (handshake->pending)
        event_free(handshake->pending);
    if (handshake->stream)
        bufferevent_free(handshake->stream);
    if (handshake->fd >= 0)
        close(handshake->fd);
    explicit_bzero(&handshake->key, sizeof handshake->key);
    free(handshake);
}

static void finish(struct handshake *handshake)
{
    struct handshake ended = {.result = handshake->result,
                              .peer = handshake->peer,
                              .done = handshake->done,
                              .arg = handshake->arg};
    handshake_cancel(handshake);
    ended.done(ended.arg, &ended.result, ended.peer);
}

static void fail(struct handshake *handshake, enum link_trouble trouble, const char *why)
{
    handshake->result.trouble = trouble;
    error_set(&handshake->result.error, "%s", why);
    finish(handshake);
}

static void secured(struct bufferevent *stream, short what, void *arg)
{
    struct handshake *handshake = arg;
    if (!(what & BEV_EVENT_CONNECTED) || !tls_confirm(stream)) {
        fail(handshake, LINK_SILENT, "the TLS handshake failed");
        return;
    }
    bufferevent_setcb(stream, NULL, NULL, NULL, NULL);
    handshake->result.stream = stream;
    handshake->stream = NULL;
    finish(handshake);
}

static void start_tls(struct handshake *handshake, bool accepting)
{
    bufferevent_free(handshake->stream);
    handshake->stream = tls_start(handshake->fd, accepting, &handshake->key);
    handshake->fd = -1;
    bufferevent_setcb(handshake->stream, NULL, NULL, secured, handshake);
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

static void hung_up(struct bufferevent *stream, short what, void *handshake)
{
    fail(handshake, LINK_SILENT, "the other end hung up");
}

static void await_frame(struct handshake *handshake, bufferevent_data_cb readable)
{
    handshake->stream = check_oom(bufferevent_socket_new(node.base, handshake->fd, 0));
    bufferevent_setcb(handshake->stream, readable, NULL, hung_up, handshake);
    bufferevent_enable(handshake->stream, EV_READ);
}

static void hello_came(struct bufferevent *stream, void *arg)
{
    struct handshake *handshake = arg;
    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    int found = stream_receive(stream, MAX_HELLO_LENGTH, &arena, &message, &error);
    if (found > 0 && !MESSAGE_IS(message, HELLO))
        found = error_set(&error, "a request came before the handshake");
    if (found > 0 && credential_accept(message->hello, &handshake->key, &handshake->peer, &error))
        found = -1;
    arena_release(&arena);
    if (found > 0) {
        send_plain(handshake, BARE_MESSAGE(DONE, done));
        start_tls(handshake, true);
    } else if (found < 0) {
        send_plain(handshake, FAILURE_MESSAGE(WIRE__CAUSE__REFUSED, error.text));
        fail(handshake, LINK_DENIED, error.text);
    }
}

static void answer_came(struct bufferevent *stream, void *arg)
{
    struct handshake *handshake = arg;
    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    int found = stream_receive(stream, MAX_HELLO_LENGTH, &arena, &message, &error);
    if (found < 0)
        fail(handshake, LINK_DENIED, error.text);
    else if (found > 0 && MESSAGE_IS(message, FAILURE))
        fail(handshake, LINK_DENIED, message->failure->text);
    else if (found > 0)
        start_tls(handshake, false);
    arena_release(&arena);
}

static void say_hello(struct handshake *handshake)
{
    struct error error;
    char *credential;
    if (credential_make(&handshake->contact, &handshake->key, &credential, &error) < 0) {
        fail(handshake, errno == ENOENT ? LINK_SILENT : LINK_DENIED, error.text);
        return;
    }
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.key_fingerprint = handshake->contact.key;
    if (credential)
        hello.munge_credential = credential;
    send_plain(handshake, MESSAGE(HELLO, hello, &hello));
    free(credential);
    await_frame(handshake, answer_came);
    tls_prepare();
}

static void fail_to_connect(struct handshake *handshake, int cause)
{
    handshake->result.trouble = cause == ECONNREFUSED ? LINK_CLOSED : LINK_SILENT;
    error_set(&handshake->result.error, "%s", strerror(cause));
}

static void connected(evutil_socket_t fd, short what, void *arg)
{
    struct handshake *handshake = arg;
    int cause = 0;
    socklen_t size = sizeof cause;
    if (what & EV_WRITE && getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) == 0 && !cause) {
        say_hello(handshake);
        return;
    }
    if (cause)
        fail_to_connect(handshake, cause);
    finish(handshake);
}

static struct handshake *create(int fd, handshake_done *done, void *arg)
{
    struct handshake *handshake = xcalloc(1, sizeof *handshake);
    handshake->fd = fd;
    handshake->done = done;
    handshake->arg = arg;
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return handshake;
}

struct handshake *handshake_dial(const struct sockaddr *address, socklen_t size,
                                 const struct contact *contact, handshake_done *done, void *arg)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int cause = fd < 0 || connect(fd, address, size) < 0 ? errno : EINPROGRESS;
    struct handshake *handshake = create(fd, done, arg);
    handshake->contact = *contact;
    if (cause == EINPROGRESS) {
        handshake->pending = check_oom(event_new(node.base, fd, EV_WRITE, connected, handshake));
        event_add(handshake->pending, NULL);
    } else {
        fail_to_connect(handshake, cause);
        handshake->pending = timer_new(connected, handshake);
        timer_start(handshake->pending, 0);
    }
    return handshake;
}

struct handshake *handshake_accept(int fd, handshake_done *done, void *arg)
{
    struct handshake *handshake = create(fd, done, arg);
    await_frame(handshake, hello_came);
    return handshake;
}
