/* The daemon starts a step at once, and then waits for its order. Every way to its end leads
 * through end_soon. */
#include "daemon/launch/remote_daemon.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/listener.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/membership.h"
#include "daemon/launch/steps.h"
#include "daemon/net/tls.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/rlimits.h"
#include "proto/wire/launch_control.h"

enum {
    /* For a host that is cut off before its launch comes: its control socket will never close. */
    UNUSED_TIMEOUT_MS = 10 * 60 * 1000,
    /* For a last reply or report to leave. */
    END_GRACE_MS = 20,
    KEY_RETRY_MS = 200,
};

static struct {
    /* The two halves of the control socket. Both are NULL once it is closed. */
    struct bufferevent *input;
    struct bufferevent *output;

    bool has_had_order;
    const Wire__Bootstrap *order; /* until it has been carried out */
    struct arena order_arena;
    struct event *key_timer;
    int64_t key_deadline_ms;

    struct bootstrap *bootstrap; /* of the daemons below; NULL until then */
    struct event *end_timer;
    struct event *unused_timer;
    bool is_ending_steps;
} self;

static void forget_order(void)
{
    evtimer_del(self.key_timer);
    self.order = NULL;
    arena_release(&self.order_arena);
}

/* The end */

static void close_control_socket(void)
{
    if (!self.input)
        return;
    forget_order();
    if (self.bootstrap)
        bootstrap_end(self.bootstrap, NULL, NULL);
    self.bootstrap = NULL;
    bufferevent_free(self.input);
    bufferevent_free(self.output);
    self.input = NULL;
    self.output = NULL;
    node_release();
}

static void on_steps_ended(void)
{
    self.is_ending_steps = false;
    /* Someone on this node may have published here. The daemon then ends as any other does. */
    if (quota_total(RESOURCE_MAPS) == 0 && !membership_is_up())
        node_stop();
}

static void on_end_timer(evutil_socket_t unused, short what, void *arg)
{
    if (membership_is_up() || self.is_ending_steps)
        return;
    close_control_socket();
    self.is_ending_steps = true;
    steps_end_all(on_steps_ended);
    steps_keep_warm(STEPS_FOR_LINGERING, false);
}

static void end_soon(void)
{
    timer_start(self.end_timer, END_GRACE_MS);
}

static void on_unused_timer(evutil_socket_t unused, short what, void *arg)
{
    if (!steps_are_serving())
        end_soon();
}

static void on_control_socket_closed(struct bufferevent *stream, short what, void *arg)
{
    close_control_socket();
    end_soon();
}

/* The order */

/* Under the leader's scope, this node's ranks find this daemon by the leader's tickets, and its
 * launches find it by their job. On the leader's own node the name is taken, and they use the
 * leader. */
static void listen_locally(void)
{
    struct local_address name = local_address(DAEMON_HOME, node.scope, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return;
    if (bind(fd, (struct sockaddr *)&name.address, name.size) < 0 || listen(fd, SOMAXCONN) < 0) {
        close(fd);
        return;
    }
    listener_start_local(fd);
}

/* The report names this host as the client does, which may not be by its hostname. */
static void send_own_report(bool failed, const char *text)
{
    const char *host = self.order->self;
    if (!*host)
        host = getenv("SLURMD_NODENAME");
    if (!host)
        host = node.host;
    struct bootstrap_report report = {.host = host, .failed = failed, .text = text};
    bootstrap_send_report(self.output, &report);
}

static void start_serving(const char *contact)
{
    send_own_report(false, contact);
    self.bootstrap = bootstrap_start(self.order, self.output);
    if (self.order->may_stay) {
        membership_prepare(contact, end_soon);
        listen_locally();
    } else if (self.order->linger_ms) {
        evtimer_del(self.unused_timer); /* the job's end takes care of a host that is cut off */
        steps_keep_warm(STEPS_FOR_LINGERING, true);
    } else {
        steps_when_idle(end_soon);
    }
    tls_prepare_soon(); /* while the others start, and not when the parent dials */
}

/* NFS may hide a key file that the head has just created, so this runs again until it shows. */
static void carry_out_order(evutil_socket_t unused, short what, void *arg)
{
    char contact[TICKET_TEXT_SIZE];
    struct error error;
    if (bootstrap_listen(self.order->access, contact, &error) == 0) {
        start_serving(contact);
    } else if (error.code == ERROR_NOT_YET && io_now_ms() < self.key_deadline_ms) {
        timer_start(self.key_timer, KEY_RETRY_MS);
        return;
    } else {
        send_own_report(true, error.text);
    }
    forget_order();
}

/* Returns NULL if the message is no complete order. */
static const Wire__Bootstrap *order_in(const Wire__Message *message)
{
    if (!MESSAGE_IS(message, LAUNCH))
        return NULL;
    if (message->launch->body_case != WIRE__LAUNCH_CONTROL__BODY_BOOTSTRAP)
        return NULL;
    return message->launch->bootstrap->access ? message->launch->bootstrap : NULL;
}

/* Anything but one order counts as the end of the control socket. */
static void read_order(struct bufferevent *stream, void *arg)
{
    struct error error;
    Wire__Message *message = NULL;
    if (self.has_had_order)
        goto refuse;
    int found = stream_receive(stream, FRAME_MAX_BYTES, &self.order_arena, &message, &error);
    if (found == 0)
        return;
    if (found < 0) {
        log_error("%s", error.text);
        goto refuse;
    }
    self.order = order_in(message);
    if (!self.order)
        goto refuse;

    self.has_had_order = true;
    node.scope = self.order->scope;
    /* With half of the client's timeout, a report of the missing key still reaches it. */
    self.key_deadline_ms = io_now_ms() + self.order->timeout_ms / 2;
    carry_out_order(-1, 0, NULL);
    return;
refuse:
    on_control_socket_closed(stream, BEV_EVENT_ERROR, NULL);
}

/* Moves a standard descriptor out of the way of the steps, which would otherwise inherit it. */
static struct bufferevent *take_standard_fd(int fd)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int dev_null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(dev_null, fd);
    close(dev_null);
    evutil_make_socket_nonblocking(moved);
    return check_oom(bufferevent_socket_new(node.base, moved, BEV_OPT_CLOSE_ON_FREE));
}

int remote_daemon_setup(char **args, struct error *error)
{
    bool input_is_stream = !isatty(STDIN_FILENO) && lseek(STDIN_FILENO, 0, SEEK_CUR) < 0;
    if (args[0] || !input_is_stream || chdir("/") < 0) {
        error_set(error, "rankenv starts --node daemons by itself");
        return error_set_hint(error, "see rankenvd --help");
    }
    rlimits_raise_propagated();
    node_init(DAEMON_HOME, 0);
    node_hold(); /* for the control socket */
    self.input = take_standard_fd(STDIN_FILENO);
    self.output = take_standard_fd(STDOUT_FILENO);
    bufferevent_setcb(self.input, read_order, NULL, on_control_socket_closed, NULL);
    bufferevent_enable(self.input, EV_READ);
    self.key_timer = timer_new(carry_out_order, NULL);
    self.end_timer = timer_new(on_end_timer, NULL);
    self.unused_timer = timer_new(on_unused_timer, NULL);
    timer_start(self.unused_timer, UNUSED_TIMEOUT_MS);
    steps_prepare();
    return 0;
}
