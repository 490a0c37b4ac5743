#include "daemon/launch/control.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/launch/access.h"
#include "daemon/launch/boot.h"
#include "daemon/launch/members.h"
#include "daemon/launch/splice.h"
#include "daemon/launch/steps.h"
#include "daemon/link/tls.h"
#include "proto/base/program.h"
#include "proto/launch/control.h"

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
        splice_refuse(stream, error.text);
    else
        bufferevent_free(stream);
}

static void give_step_to_client(struct request *request)
{
    struct connection *connection = request->connection;
    request_reply(request, LAUNCH_MESSAGE(ROSTER, roster, members_roster()));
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
        splice_refuse(stream, strerror(errno));
        return;
    }
    if (steps_serve(ends[1], &error) < 0) {
        close(ends[0]);
        splice_refuse(stream, error.text);
    } else {
        splice_join(ends[0], stream);
    }
    close(ends[1]);
}

static void ignore_input(struct bufferevent *leash, void *boot)
{
    struct evbuffer *input = bufferevent_get_input(leash);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void let_go(void *leash)
{
    bufferevent_free(leash);
    node_release();
}

/* A client that has closed only its own half learns when the daemons' Slurm step is over. */
static void on_leash_closed(struct bufferevent *leash, short what, void *boot)
{
    bufferevent_setcb(leash, NULL, NULL, NULL, NULL);
    boot_end(boot, let_go, leash);
}

static void start_boot(struct request *request, const Wire__Boot *asked)
{
    struct contact offer = {0};
    struct error error;
    Wire__Access access = asked->access ? *asked->access : (Wire__Access)WIRE__ACCESS__INIT;
    struct connection *connection = request->connection;
    request_reply(request, LAUNCH_MESSAGE(ROSTER, roster, &(Wire__Roster)WIRE__ROSTER__INIT));
    struct bufferevent *leash = connection_detach(connection);
    struct boot *boot = NULL;
    if (access_settle(&access, &offer, &error) < 0) {
        boot_report(leash, &(struct report){"-", true, error.text});
    } else {
        Wire__Boot order = *asked;
        order.access = &access;
        order.scope = node.scope;
        boot = boot_start(&order, leash);
        tls_prepare();
    }
    node_hold();
    bufferevent_set_timeouts(leash, NULL, NULL);
    bufferevent_setcb(leash, ignore_input, NULL, on_leash_closed, boot);
    bufferevent_enable(leash, EV_READ | EV_WRITE);
}

static void serve_peer(struct request *request, const Wire__LaunchControl *control)
{
    switch (control->body_case) {
    case WIRE__LAUNCH_CONTROL__BODY_STEP:
        give_step_to_peer(request);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_SPREAD:
        members_take_spread(request, control->spread);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_IS_MEMBER:
        members_vouch(request, control->is_member);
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
    case WIRE__LAUNCH_CONTROL__BODY_BOOT:
        start_boot(request, control->boot);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_ASK_ROSTER:
        request_reply(request, LAUNCH_MESSAGE(ROSTER, roster, members_roster()));
        break;
    case WIRE__LAUNCH_CONTROL__BODY_MUSTER:
        members_muster(request, control->muster);
        break;
    case WIRE__LAUNCH_CONTROL__BODY_DISMISS:
        members_dismiss(request);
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
