/* rankenvd --node: a daemon that another one started, over ssh or srun. Its standard input and
 * output are its leash: an order comes down it, and its report and those of the daemons below go
 * up. It ends when the leash closes or its one launch is over, unless it has been mustered by then.
 */
#include <event2/buffer.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/account.h"
#include "daemon/core/listener.h"
#include "daemon/core/node.h"
#include "daemon/launch/access.h"
#include "daemon/launch/boot.h"
#include "daemon/launch/control.h"
#include "daemon/launch/members.h"
#include "daemon/launch/steps.h"
#include "proto/base/program.h"
#include "proto/base/rlimits.h"
#include "proto/launch/control.h"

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
    struct boot *boot;
    struct event *end;
} leash;

static void let_go(void)
{
    if (!leash.down)
        return;
    boot_end(leash.boot, NULL, NULL);
    bufferevent_free(leash.down);
    bufferevent_free(leash.up);
    leash.down = leash.up = NULL;
    leash.boot = NULL;
    node_release();
}

static void on_end(evutil_socket_t unused, short what, void *arg)
{
    if (members_are_up())
        return;
    let_go();
    steps_end_all();
    /* Someone on this node may have published here. The daemon then ends as any other does. */
    if (account_total(RESOURCE_MAPS) == 0)
        node_stop();
}

static void end_soon(void)
{
    timer_start(leash.end, PARTING_MS);
}

static void on_unused(evutil_socket_t unused, short what, void *arg)
{
    if (!steps_are_serving())
        end_soon();
}

static void on_leash_closed(struct bufferevent *stream, short what, void *arg)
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

static void obey(const Wire__Boot *order)
{
    const char *by_slurm = getenv("SLURMD_NODENAME");
    const char *name = *order->self ? order->self : by_slurm ? by_slurm : node.host;
    char contact[TICKET_TEXT_SIZE];
    struct error error;
    node.scope = order->scope;
    if (access_listen(order->access, order->patience_ms / 2, contact, &error) < 0) {
        boot_report(leash.up, &(struct report){name, true, error.text});
        return;
    }
    boot_report(leash.up, &(struct report){name, false, contact});
    leash.boot = boot_start(order, leash.up);
    if (order->may_stay) {
        members_await(contact, end_soon);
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
    int got =
        leash.is_ordered ? -1 : stream_receive(stream, FRAME_MOST_BYTES, &arena, &message, &error);
    if (got > 0 && MESSAGE_IS(message, LAUNCH) &&
        message->launch->body_case == WIRE__LAUNCH_CONTROL__BODY_BOOT &&
        message->launch->boot->access) {
        leash.is_ordered = true;
        obey(message->launch->boot);
    } else if (got != 0) {
        if (got < 0 && !leash.is_ordered)
            complain("%s", error.text);
        on_leash_closed(stream, BEV_EVENT_ERROR, NULL);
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
    return must(bufferevent_socket_new(node.base, moved, BEV_OPT_CLOSE_ON_FREE));
}

int launch_node_setup(char **args, struct error *error)
{
    if (args[0] || isatty(STDIN_FILENO) || lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0 || chdir("/") < 0)
        return error_set(error, "rankenv starts --node daemons by itself; see rankenvd --help");
    rlimits_raise_propagated();
    node_init(DAEMON_HOME, 0);
    node_hold();
    leash.down = take_standard(STDIN_FILENO);
    leash.up = take_standard(STDOUT_FILENO);
    bufferevent_setcb(leash.down, read_order, NULL, on_leash_closed, NULL);
    bufferevent_enable(leash.down, EV_READ);
    leash.end = timer_new(on_end, NULL);
    event_base_once(node.base, -1, EV_TIMEOUT, on_unused, NULL,
                    &(struct timeval){.tv_sec = UNUSED_LIFE_MS / 1000});
    steps_prepare();
    return 0;
}
