#include "client/rpc/daemon.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/connect.h"
#include "client/rpc/daemon_scope.h"
#include "proto/util/io.h"
#include "proto/wire/frame.h"

enum {
    SITE_RESTART_MS = 10000,
    /* On top of the daemon's own patience, so that its reason arrives before we give up. */
    ANSWER_MARGIN_MS = 20000,
    MAX_LOSSES = 8,
    RETRY_MS = 40,
};

struct daemon daemon_running(enum daemon_kind kind, uint64_t scope)
{
    return (struct daemon){
        .choice = {.site = kind == DAEMON_SITE, .home = kind == DAEMON_HOME, .home_scope = scope},
        .fd = -1};
}

struct daemon daemon_private(const struct env *env)
{
    return (struct daemon){
        .choice = {.start = true, .start_kind = DAEMON_HOME, .start_scope = daemon_scope_home(env)},
        .fd = -1};
}

struct daemon daemon_for_ticket(const struct ticket *ticket, const struct env *env)
{
    bool site = ticket->origin.site;
    return (struct daemon){.choice = {.site = site,
                                      .await_site = site,
                                      .home = !site,
                                      .home_scope = ticket->scope,
                                      .start = true,
                                      .start_kind = DAEMON_CACHE,
                                      .start_scope = daemon_scope_cache(env)},
                           .fd = -1};
}

static int connect_site(bool wait)
{
    int64_t deadline = io_now_ms() + SITE_RESTART_MS;
    for (;;) {
        int fd = connect_running(DAEMON_SITE, 0);
        /* A node with the service has its folder, even while the socket is being made anew. */
        if (fd >= 0 || !wait || errno == EPERM || access(SITE_RUN_FOLDER, F_OK) < 0 ||
            io_now_ms() > deadline)
            return fd;
        io_sleep_ms(io_jitter_ms(RETRY_MS));
    }
}

int daemon_open(struct daemon *daemon, struct error *error)
{
    const struct daemon_choice *choice = &daemon->choice;
    if (daemon->fd < 0 && choice->site) {
        daemon->kind = DAEMON_SITE;
        daemon->fd = connect_site(choice->await_site);
    }
    if (daemon->fd < 0 && choice->home) {
        daemon->kind = DAEMON_HOME;
        daemon->fd = connect_running(DAEMON_HOME, choice->home_scope);
    }
    if (daemon->fd >= 0)
        return 0;
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    if (!choice->start)
        return choice->site ? error_set(error, "no site daemon answers at " SITE_SOCKET)
                            : error_set(error, "no daemon of yours runs on this node");
    daemon->kind = choice->start_kind;
    daemon->fd = connect_starting(choice->start_kind, choice->start_scope, error);
    return daemon->fd < 0 ? -1 : 0;
}

void daemon_close(struct daemon *daemon)
{
    if (daemon->fd >= 0)
        close(daemon->fd);
    daemon->fd = -1;
}

/* Closes the connection. errno is ETIMEDOUT if the daemon is there and silent. */
static int lose(struct daemon *daemon, int cause, struct error *error)
{
    daemon_close(daemon);
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    errno = cause;
    if (cause == ETIMEDOUT)
        return error_set(error, "this node's rankenvd doesn't answer; see whether it is stopped");
    return error_set(error, "this node's rankenvd ended before it answered; set RANKENV_LOG=FILE "
                            "to see why");
}

static int read_exactly(struct daemon *daemon, void *data, size_t size, int64_t deadline,
                        struct error *error)
{
    for (char *next = data; size > 0;) {
        ssize_t count = recv(daemon->fd, next, size, MSG_DONTWAIT);
        if (count > 0) {
            next += count;
            size -= (size_t)count;
            continue;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return lose(daemon, ECONNRESET, error);
        int64_t left = deadline - io_now_ms();
        if (left <= 0)
            return lose(daemon, ETIMEDOUT, error);
        poll(&(struct pollfd){.fd = daemon->fd, .events = POLLIN}, 1, (int)left);
    }
    return 0;
}

Wire__Message *daemon_receive(struct daemon *daemon, int64_t timeout_ms, struct arena *arena,
                              struct error *error)
{
    int64_t deadline = io_now_ms() + timeout_ms;
    uint8_t header[FRAME_HEADER_SIZE];
    size_t size;
    if (read_exactly(daemon, header, sizeof header, deadline, error) < 0)
        return NULL;
    void *body = NULL;
    Wire__Message *message = NULL;
    int cause = EPROTO;
    if (frame_read_header(header, sizeof header, FRAME_MAX_BYTES, &size, error) > 0) {
        body = malloc(size + 1);
        if (!body)
            error_no_memory(error);
        else if (read_exactly(daemon, body, size, deadline, error) < 0)
            cause = errno;
        else
            message = frame_unpack(&wire__message__descriptor, body, size, arena, error);
    }
    free(body);
    if (!message)
        daemon_close(daemon);
    errno = cause;
    return message;
}

/* If the daemon hangs up meanwhile, its reason is there to be read. */
static void send_frame(const struct daemon *daemon, const struct buffer *frame)
{
    for (size_t sent = 0; sent < frame->size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            send(daemon->fd, frame->data + sent, frame->size - sent, MSG_NOSIGNAL));
        if (count < 0)
            return;
        sent += (size_t)count;
    }
}

static Wire__Message *exchange(struct daemon *daemon, const struct buffer *frame,
                               int64_t timeout_ms, struct arena *arena, struct error *error)
{
    send_frame(daemon, frame);
    for (;;) {
        Wire__Message *reply = daemon_receive(daemon, timeout_ms, arena, error);
        if (!reply || reply->id == daemon->last_id)
            return reply;
        if (MESSAGE_IS(reply, FAILURE)) {
            daemon_close(daemon);
            return reply;
        }
        if (daemon->noticed)
            daemon->noticed(daemon->arg, reply);
    }
}

static Wire__Message *persist(struct daemon *daemon, const struct buffer *frame, int64_t timeout_ms,
                              struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + timeout_ms;
    for (int losses = 0; daemon_open(daemon, error) == 0;) {
        Wire__Message *reply = exchange(daemon, frame, timeout_ms, arena, error);
        bool again = reply
                         ? MESSAGE_IS(reply, FAILURE) && reply->failure->cause == WIRE__CAUSE__BUSY
                         : errno == ECONNRESET && ++losses < MAX_LOSSES;
        if (!again || io_now_ms() > deadline)
            return reply;
        daemon->resent |= !reply;
        /* Once the site daemon has answered, nothing else may stand in for it without a wait. */
        daemon->choice.await_site |= daemon->kind == DAEMON_SITE;
        if (reply || losses > 1)
            io_sleep_ms(io_jitter_ms(RETRY_MS));
    }
    return NULL;
}

Wire__Message *daemon_ask(struct daemon *daemon, Wire__Message *request,
                          Wire__Message__BodyCase expected, int64_t timeout_ms, struct arena *arena,
                          struct error *error)
{
    struct buffer frame = {0};
    request->id = ++daemon->last_id;
    daemon->resent = false;
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    Wire__Message *reply =
        frame_pack(&request->base, &frame, error) < 0
            ? NULL
            : persist(daemon, &frame, timeout_ms + ANSWER_MARGIN_MS, arena, error);
    buffer_release(&frame);
    if (!reply)
        return NULL;
    daemon->cause = WIRE__CAUSE__REFUSED;
    if (reply->body_case == expected)
        return reply;
    if (MESSAGE_IS(reply, FAILURE)) {
        daemon->cause = reply->failure->cause;
        error_set(error, "%s", reply->failure->text);
        if (reply->failure->hint_length < strlen(error->text))
            error->hint_length = reply->failure->hint_length;
    } else {
        error_set(error, "this node's rankenvd gave an answer that doesn't fit the request");
    }
    return NULL;
}
