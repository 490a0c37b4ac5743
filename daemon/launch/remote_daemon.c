/* rankenvd --node: a daemon that another one started, over ssh or srun. Its standard input and
 * output are its leash: an order comes down it, and its report and those of the daemons below go
 * up. It ends when the leash closes or its one launch is over, unless it has been mustered by then.
 */
#include <event2/buffer.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/listener.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/control.h"
#include "daemon/launch/membership.h"
#include "daemon/launch/steps.h"
#include "proto/util/program.h"
#include "proto/util/rlimits.h"
#include "proto/wire/launch_control.h"

enum {
    /* For a host that is cut off before its launch comes: its leash will never close. */
    UNUSED_LIFE_MS = 10 * 60 * 1000,
    /* For a last reply or report to leave. */
    PARTING_MS = 20,
};

static struct {
    struct bufferevent *down;
    struct bufferevent *up;
    bool is_ordered;
    struct bootstrap *bootstrap;
    struct event *end;
} control_socket;

static void let_go(void)
{
    if (!control_socket.down)
        return;
    bootstrap_end(control_socket.bootstrap, NULL, NULL);
    bufferevent_free(control_socket.down);
    bufferevent_free(control_socket.up);
    control_socket.down = control_socket.up = NULL;
    control_socket.bootstrap = NULL;
    node_release();
}

static void on_end(evutil_socket_t unused, short what, void *arg)
{
    if (membership_is_up())
        return;
    let_go();
    steps_end_all();
    /* Someone on this node may have published here. The daemon then ends as any other does. */
    if (quota_total(RESOURCE_MAPS) == 0)
        node_stop();
}

static void end_soon(void)
{
    timer_start(control_socket.end, PARTING_MS);
}

static void on_unused(evutil_socket_t unused, short what, void *arg)
{
    if (!steps_are_serving())
        end_soon();
}

static void on_control_socket_closed(struct bufferevent *stream, short what, void *arg)
{
    let_go();
    end_soon();
}

/* Under the founder's scope, this node's ranks find this daemon by the founder's tickets, and its
 * launches by their job. On the founder's own node the name is taken, and they use the founder. */
static void take_local_name(void)
{
    struct local_address name = local_address(DAEMON_HOME, node.scope, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name.address, name.size) == 0 &&
        listen(fd, SOMAXCONN) == 0)
        listener_start_local(fd);
    else if (fd >= 0)
        close(fd);
}

static void obey(const Wire__Bootstrap *order)
{
    const char *by_slurm = getenv("SLURMD_NODENAME");
    const char *name = *order->self ? order->self : by_slurm ? by_slurm : node.host;
    char contact[TICKET_TEXT_SIZE];
    struct error error;
    node.scope = order->scope;
    if (access_listen(order->access, order->timeout_ms / 2, contact, &error) < 0) {
        bootstrap_send_report(control_socket.up,
                              &(struct bootstrap_report){name, true, error.text});
        return;
    }
    bootstrap_send_report(control_socket.up, &(struct bootstrap_report){name, false, contact});
    control_socket.bootstrap = bootstrap_start(order, control_socket.up);
    if (order->may_stay) {
        membership_await(contact, end_soon);
        take_local_name();
    } else {
        steps_when_idle(end_soon);
    }
}

static void read_order(struct bufferevent *stream, void *arg)
{
    struct arena arena = {0};
    struct error error;
    Wire__Message *message = NULL;
    int got = control_socket.is_ordered
                  ? -1
                  : stream_receive(stream, FRAME_MAX_BYTES, &arena, &message, &error);
    if (got > 0 && MESSAGE_IS(message, LAUNCH) &&
        message->launch->body_case == WIRE__LAUNCH_CONTROL__BODY_BOOTSTRAP &&
        message->launch->bootstrap->access) {
        control_socket.is_ordered = true;
        obey(message->launch->bootstrap);
    } else if (got != 0) {
        if (got < 0 && !control_socket.is_ordered)
            log_error("%s", error.text);
        on_control_socket_closed(stream, BEV_EVENT_ERROR, NULL);
    }
    arena_release(&arena);
}

/* Moves it out of the way of the steps, which would otherwise inherit it. */
static struct bufferevent *take_standard(int fd)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, fd);
    close(nothing);
    evutil_make_socket_nonblocking(moved);
    return check_oom(bufferevent_socket_new(node.base, moved, BEV_OPT_CLOSE_ON_FREE));
}

int launch_node_setup(char **args, struct error *error)
{
    if (args[0] || isatty(STDIN_FILENO) || lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0 || chdir("/") < 0)
        return error_set(error, "rankenv starts --node daemons by itself; see rankenvd --help");
    rlimits_raise_propagated();
    node_init(DAEMON_HOME, 0);
    node_hold();
    control_socket.down = take_standard(STDIN_FILENO);
    control_socket.up = take_standard(STDOUT_FILENO);
    bufferevent_setcb(control_socket.down, read_order, NULL, on_control_socket_closed, NULL);
    bufferevent_enable(control_socket.down, EV_READ);
    control_socket.end = timer_new(on_end, NULL);
    event_base_once(node.base, -1, EV_TIMEOUT, on_unused, NULL,
                    &(struct timeval){.tv_sec = UNUSED_LIFE_MS / 1000});
    steps_prepare();
    return 0;
}
