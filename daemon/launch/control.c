/* One table says who may ask what. The requests that take over their connection are handled here,
 * and the rest in membership.c. */
#include "daemon/launch/control.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/exchange/service.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/linger.h"
#include "daemon/launch/membership.h"
#include "daemon/launch/proxy.h"
#include "daemon/launch/steps.h"
#include "proto/util/text.h"
#include "proto/wire/launch_control.h"

static void free_broken_stream(struct bufferevent *stream, short what, void *arg)
{
    bufferevent_free(stream);
}

/* A local client's socket goes to the step, so no byte of the launch passes through the daemon. */
static void pass_socket_to_step(struct bufferevent *stream, void *unused)
{
    struct error error;
    bufferevent_setcb(stream, NULL, NULL, NULL, NULL);
    if (steps_serve(bufferevent_getfd(stream), &error) < 0)
        proxy_refuse(stream, error.text);
    else
        bufferevent_free(stream);
}

static void pass_socket_to_exchange(struct bufferevent *stream, void *unused)
{
    const char *leader = membership_other_leader();
    if (!leader) {
        exchange_service_add(stream);
        return;
    }
    int fd = fcntl(bufferevent_getfd(stream), F_DUPFD_CLOEXEC, 0);
    bufferevent_free(stream);
    if (fd >= 0)
        proxy_dial_exchange(fd, leader);
}

/* Replies with the membership, and then gives the connection to `take`. */
static void hand_over_client(struct request *request, bufferevent_data_cb take)
{
    struct connection *connection = request->connection;
    membership_describe(request);
    struct bufferevent *stream = connection_detach(connection);
    bufferevent_disable(stream, EV_READ);
    bufferevent_setwatermark(stream, EV_WRITE, 0, 0);
    /* All of the reply must have left before anybody else writes to the socket. */
    if (evbuffer_get_length(bufferevent_get_output(stream)) > 0)
        bufferevent_setcb(stream, NULL, take, free_broken_stream, NULL);
    else
        take(stream, NULL);
}

static void give_step_to_client(struct request *request)
{
    hand_over_client(request, pass_socket_to_step);
}

static void give_exchange_to_client(struct request *request)
{
    hand_over_client(request, pass_socket_to_exchange);
}

static void give_exchange_to_peer(struct request *request)
{
    exchange_service_add(connection_detach(request->connection));
}

/* A peer's stream is encrypted, so the step gets it through a proxy. */
static void give_step_to_peer(struct request *request)
{
    struct bufferevent *stream = connection_detach(request->connection);
    struct error error;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        proxy_refuse(stream, strerror(errno));
        return;
    }
    if (steps_serve(ends[1], &error) < 0) {
        close(ends[0]);
        proxy_refuse(stream, error.text);
    } else {
        proxy_join(ends[0], stream);
    }
    close(ends[1]);
}

static void discard_input(struct bufferevent *control_socket, void *bootstrap)
{
    struct evbuffer *input = bufferevent_get_input(control_socket);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void free_control_socket(void *control_socket)
{
    bufferevent_free(control_socket);
    node_release();
}

/* Our half stays open until every ssh or srun has ended. From that, a client that has closed only
 * its own half learns when the daemons' Slurm step is over. */
static void on_control_socket_closed(struct bufferevent *control_socket, short what,
                                     void *bootstrap)
{
    bufferevent_setcb(control_socket, NULL, NULL, NULL, NULL);
    bootstrap_end(bootstrap, free_control_socket, control_socket);
}

static void start_bootstrap(struct request *request)
{
    const Wire__Bootstrap *order = request->message->launch->bootstrap;
    struct connection *connection = request->connection;
    Wire__Membership empty = WIRE__MEMBERSHIP__INIT;
    request_reply(request, LAUNCH_MESSAGE(MEMBERSHIP, membership, &empty));

    struct bufferevent *control_socket = connection_detach(connection);
    bufferevent_set_timeouts(control_socket, NULL, NULL);
    if (order->linger_ms) {
        bufferevent_setwatermark(control_socket, EV_READ, 0, 0);
        linger_serve(order, control_socket);
    } else {
        node_hold();
        bufferevent_setcb(control_socket, discard_input, NULL, on_control_socket_closed,
                          bootstrap_start_as_head(order, control_socket));
    }
    bufferevent_enable(control_socket, EV_READ | EV_WRITE);
}

static const struct launch_handler {
    Wire__LaunchControl__BodyCase kind;
    enum {
        FROM_CLIENT,
        FROM_DAEMON
    } sender;
    void (*handle)(struct request *request);
} handlers[] = {
    {WIRE__LAUNCH_CONTROL__BODY_STEP, FROM_CLIENT, give_step_to_client},
    {WIRE__LAUNCH_CONTROL__BODY_EXCHANGE, FROM_CLIENT, give_exchange_to_client},
    {WIRE__LAUNCH_CONTROL__BODY_BOOTSTRAP, FROM_CLIENT, start_bootstrap},
    {WIRE__LAUNCH_CONTROL__BODY_ASK_MEMBERSHIP, FROM_CLIENT, membership_describe},
    {WIRE__LAUNCH_CONTROL__BODY_JOIN, FROM_CLIENT, membership_join},
    {WIRE__LAUNCH_CONTROL__BODY_SHUT_DOWN, FROM_CLIENT, membership_shut_down},
    {WIRE__LAUNCH_CONTROL__BODY_STEP, FROM_DAEMON, give_step_to_peer},
    {WIRE__LAUNCH_CONTROL__BODY_EXCHANGE, FROM_DAEMON, give_exchange_to_peer},
    {WIRE__LAUNCH_CONTROL__BODY_BROADCAST, FROM_DAEMON, membership_receive_broadcast},
    {WIRE__LAUNCH_CONTROL__BODY_IS_MEMBER, FROM_DAEMON, membership_answer_check},
};

void launch_control(struct request *request)
{
    if (request->peer.uid != node.uid || node.kind != DAEMON_HOME) {
        request_fail(request, WIRE__CAUSE__REFUSED, "this daemon starts no processes for you");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        bool fits_sender = (handlers[i].sender == FROM_DAEMON) == request->peer.remote;
        if (fits_sender && handlers[i].kind == request->message->launch->body_case) {
            handlers[i].handle(request);
            return;
        }
    }
    if (request->peer.remote)
        request_fail(request, WIRE__CAUSE__REFUSED, "only a process of %s may ask that", node.host);
    else
        request_fail(request, WIRE__CAUSE__REFUSED, "only another daemon may ask that");
}
