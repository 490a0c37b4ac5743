#include "daemon/launch/control.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/membership.h"
#include "daemon/launch/proxy.h"
#include "daemon/launch/steps.h"
#include "daemon/net/tls.h"
#include "proto/util/program.h"
#include "proto/wire/launch_control.h"

static void drop_stream(struct bufferevent *stream, short what, void *arg)
{
    bufferevent_free(stream);
}

/* A local client gets its step's own socket, so no byte of the launch passes through here. */
static void hand_over(struct bufferevent *stream, void *unused)
{
    struct error error;
    bufferevent_setcb(stream, NULL, NULL, NULL, NULL);
    if (steps_serve(bufferevent_getfd(stream), &error) < 0)
        proxy_refuse(stream, error.text);
    else
        bufferevent_free(stream);
}

static void give_step_to_client(struct request *request)
{
    struct connection *connection = request->connection;
    request_reply(request, LAUNCH_MESSAGE(MEMBERSHIP, membership, membership_get()));
    struct bufferevent *stream = connection_detach(connection);
    bufferevent_disable(stream, EV_READ);
    bufferevent_setwatermark(stream, EV_WRITE, 0, 0);
    if (evbuffer_get_length(bufferevent_get_output(stream)))
        bufferevent_setcb(stream, NULL, hand_over, drop_stream, NULL);
    else
        hand_over(stream, NULL);
}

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

static void ignore_input(struct bufferevent *control_socket, void *bootstrap)
{
    struct evbuffer *input = bufferevent_get_input(control_socket);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void let_go(void *control_socket)
{
    bufferevent_free(control_socket);
    node_release();
}

/* A client that has closed only its own half learns when the daemons' Slurm step is over. */
static void on_control_socket_closed(struct bufferevent *control_socket, short what,
                                     void *bootstrap)
{
    bufferevent_setcb(control_socket, NULL, NULL, NULL, NULL);
    bootstrap_end(bootstrap, let_go, control_socket);
}

static void start_bootstrap(struct request *request, const Wire__Bootstrap *asked)
{
    struct contact offer = {0};
    struct error error;
    Wire__Access access = asked->access ? *asked->access : (Wire__Access)WIRE__ACCESS__INIT;
    struct connection *connection = request->connection;
    request_reply(
        request, LAUNCH_MESSAGE(MEMBERSHIP, membership, &(Wire__Membership)WIRE__MEMBERSHIP__INIT));
    struct bufferevent *control_socket = connection_detach(connection);
    struct bootstrap *bootstrap = NULL;
    if (access_settle(&access, &offer, &error) < 0) {
        bootstrap_send_report(control_socket, &(struct bootstrap_report){"-", true, error.text});
    } else {
        Wire__Bootstrap order = *asked;
        order.access = &access;
        order.scope = node.scope;
        bootstrap = bootstrap_start(&order, control_socket);
        tls_prepare();
    }
    node_hold();
    bufferevent_set_timeouts(control_socket, NULL, NULL);
    bufferevent_setcb(control_socket, ignore_input, NULL, on_control_socket_closed, bootstrap);
    bufferevent_enable(control_socket, EV_READ | EV_WRITE);
}

static void serve_peer(struct request *request, const Wire__LaunchControl *control)
{
    switch (control->body_case) {
    case WIRE__LAUNCH_CONTROL__BODY_STEP:
        give_step_to_peer(request);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_BROADCAST:
        membership_take_broadcast(request, control->broadcast);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_IS_MEMBER:
        membership_vouch(request, control->is_member);
        break;
    default:
        request_fail(request, WIRE__CAUSE__REFUSED, "only a process of %s may ask that", node.host);
    }
}

static void serve_client(struct request *request, const Wire__LaunchControl *control)
{
    switch (control->body_case) {
    case WIRE__LAUNCH_CONTROL__BODY_STEP:
        give_step_to_client(request);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_BOOTSTRAP:
        start_bootstrap(request, control->bootstrap);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_ASK_MEMBERSHIP:
        request_reply(request, LAUNCH_MESSAGE(MEMBERSHIP, membership, membership_get()));
        break;
    case WIRE__LAUNCH_CONTROL__BODY_JOIN:
        membership_join(request, control->join);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_SHUT_DOWN:
        membership_shut_down(request);
        break;
    default:
        request_fail(request, WIRE__CAUSE__REFUSED, "only another daemon may ask that");
    }
}

void launch_control(struct request *request)
{
    if (request->peer.uid != node.uid || node.kind != DAEMON_HOME)
        request_fail(request, WIRE__CAUSE__REFUSED, "this daemon starts no processes for you");
    else if (request->peer.remote)
        serve_peer(request, request->message->launch);
    else
        serve_client(request, request->message->launch);
}
