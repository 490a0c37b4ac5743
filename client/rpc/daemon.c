/* One request is in flight at a time. Its reply has the same id, and any other message is a notice,
 * or a failure with which the daemon ends the connection. */
#include "client/rpc/daemon.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/broker.h"
#include "client/rpc/connect.h"
#include "client/rpc/daemon_scope.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

enum {
    /* How long a site daemon may take to restart. */
    SITE_RESTART_MS = 10000,
    /* Added to the daemon's own timeout, so that its reason arrives before we give up. */
    ANSWER_MARGIN_MS = 20000,
    MAX_HANGUPS = 8,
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
    const char *broker = env_get(env, BROKER_VARIABLE);
    struct daemon daemon = {.choice = {.site = site,
                                       .await_site = site,
                                       .home = !site,
                                       .home_scope = ticket->scope,
                                       .start = true,
                                       .start_kind = DAEMON_CACHE,
                                       .start_scope = daemon_scope_cache(env)},
                            .fd = -1};
    text_copy(daemon.choice.broker, sizeof daemon.choice.broker, broker ? broker : "");
    return daemon;
}

/* Returns -1 on failure, and 0 with or without a connection. A launcher may have copied the
 * broker's name out of its container, so where a daemon can be started, a missing broker is no
 * fault. */
static int connect_through_broker(struct daemon *daemon, struct error *error)
{
    char path[PATH_MAX];
    struct error ignored;
    struct argv request = {0};
    struct broker_message reply = {0};
    argv_add(&request, BROKER_CONNECT);
    argv_addf(&request, "%" PRIu64, daemon->choice.site ? 0 : daemon->choice.home_scope);
    int status = broker_ask(daemon->choice.broker, &request, &reply, error);
    argv_release(&request);
    argv_release(&reply.words);
    daemon->kind = DAEMON_CACHE;
    daemon->fd = reply.fd;
    if (status == BROKER_DONE)
        return 0;
    if (status < 0 && install_path(INSTALL_DAEMON, path, &ignored) == 0 && access(path, X_OK) == 0)
        return 0;
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    return -1;
}

static int connect_site(bool wait)
{
    int64_t deadline = io_now_ms() + SITE_RESTART_MS;
    for (;;) {
        int fd = connect_running(DAEMON_SITE, 0);
        if (fd >= 0)
            return fd;
        if (!wait || errno == EPERM)
            return -1;
        /* A node with the service has its folder, even while the socket is being made anew. */
        if (access(SITE_RUN_FOLDER, F_OK) < 0)
            return -1;
        if (io_now_ms() > deadline)
            return -1;
        io_sleep_ms(io_jitter_ms(RETRY_MS));
    }
}

int daemon_open(struct daemon *daemon, struct error *error)
{
    const struct daemon_choice *choice = &daemon->choice;
    if (daemon->fd < 0 && *choice->broker && connect_through_broker(daemon, error) < 0)
        return -1;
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
    if (!choice->start && choice->site)
        return error_set(error, "no site daemon answers at " SITE_SOCKET);
    if (!choice->start)
        return error_set(error, "no daemon of yours runs on this node");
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

/* Closes the connection, sets errno to `cause`, and returns -1. */
static int drop_connection(struct daemon *daemon, int cause, struct error *error)
{
    daemon_close(daemon);
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    errno = cause;
    if (cause == ETIMEDOUT) {
        error_set(error, "this node's rankenvd doesn't answer");
        return error_set_hint(error, "see whether it is stopped");
    }
    error_set(error, "this node's rankenvd ended before it answered");
    return error_set_hint(error, "set RANKENV_LOG=FILE to see why");
}

static int read_exactly(struct daemon *daemon, void *data, size_t size, int64_t deadline,
                        struct error *error)
{
    char *next = data;
    while (size > 0) {
        ssize_t count = recv(daemon->fd, next, size, MSG_DONTWAIT);
        if (count > 0) {
            next += count;
            size -= (size_t)count;
            continue;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return drop_connection(daemon, ECONNRESET, error);
        int64_t left = deadline - io_now_ms();
        if (left <= 0)
            return drop_connection(daemon, ETIMEDOUT, error);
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
    if (frame_read_header(header, sizeof header, FRAME_MAX_BYTES, &size, error) <= 0)
        goto out;
    body = malloc(size + 1); /* the size may be 0 */
    if (!body) {
        error_no_memory(error);
        goto out;
    }
    if (read_exactly(daemon, body, size, deadline, error) < 0) {
        cause = errno;
        goto out;
    }
    message = frame_unpack(&wire__message__descriptor, body, size, arena, error);
out:
    free(body);
    if (!message)
        daemon_close(daemon);
    errno = cause;
    return message;
}

/* A failure is not reported here. If the daemon has hung up, the next read gets its reason. */
static void send_frame(const struct daemon *daemon, const struct buffer *frame)
{
    size_t sent = 0;
    while (sent < frame->size) {
        ssize_t count = TEMP_FAILURE_RETRY(
            send(daemon->fd, frame->data + sent, frame->size - sent, MSG_NOSIGNAL));
        if (count < 0)
            return;
        sent += (size_t)count;
    }
}

static Wire__Message *ask_once(struct daemon *daemon, const struct buffer *frame,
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
        if (daemon->on_notice)
            daemon->on_notice(daemon->arg, reply);
    }
}

static bool is_busy_reply(const Wire__Message *reply)
{
    return MESSAGE_IS(reply, FAILURE) && reply->failure->cause == WIRE__CAUSE__BUSY;
}

/* Sends the request again while the daemon is busy, or if it hangs up. */
static Wire__Message *ask_with_retries(struct daemon *daemon, const struct buffer *frame,
                                       int64_t timeout_ms, struct arena *arena, struct error *error)
{
    int64_t deadline = io_now_ms() + timeout_ms;
    int hangups = 0;
    for (;;) {
        if (daemon_open(daemon, error) < 0)
            return NULL;
        Wire__Message *reply = ask_once(daemon, frame, timeout_ms, arena, error);
        if (reply && !is_busy_reply(reply))
            return reply;
        if (!reply) {
            if (errno != ECONNRESET)
                return NULL;
            hangups++;
            if (hangups == MAX_HANGUPS)
                return NULL;
        }
        if (io_now_ms() > deadline)
            return reply;

        if (!reply)
            daemon->resent = true;
        /* Once the site daemon has been reached, wait for it before falling back to another. */
        if (daemon->kind == DAEMON_SITE)
            daemon->choice.await_site = true;
        /* The first hang-up is retried at once: an idle connection or daemon may just have ended.
         */
        if (reply || hangups > 1)
            io_sleep_ms(io_jitter_ms(RETRY_MS));
    }
}

Wire__Message *daemon_ask(struct daemon *daemon, Wire__Message *request,
                          Wire__Message__BodyCase expected, int64_t timeout_ms, struct arena *arena,
                          struct error *error)
{
    struct buffer frame = {0};
    request->id = ++daemon->last_id;
    daemon->resent = false;
    daemon->cause = WIRE__CAUSE__UNREACHABLE;
    Wire__Message *reply = NULL;
    if (frame_pack(&request->base, &frame, error) == 0)
        reply = ask_with_retries(daemon, &frame, timeout_ms + ANSWER_MARGIN_MS, arena, error);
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
