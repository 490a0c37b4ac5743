/* Callbacks only report events to the session. Before each wait, update_watchers makes the handles
 * match what the session then wants.
 *
 * libuv makes every descriptor that it watches non-blocking, but standard input and output are
 * shared with other programs, which would then fail with EAGAIN. So those two go into an epoll set
 * of our own, and libuv watches that set. */
#include "client/cli/launch/session_loop.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <uv.h>

#include "client/cli/launch/console.h"
#include "client/cli/launch/inspector.h"
#include "client/cli/launch/session.h"
#include "client/cli/launch/spawner.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* No event says that a running job has been brought to the foreground, so we look. */
    FOREGROUND_CHECK_MS = 250,
};

struct session_loop {
    struct launch_job *job; /* the first */
    const struct lines_target *targets;
    struct session session;
    struct printer *printer;
    struct router router;
    struct spawner *spawner;
    struct inspector *inspector;

    uv_loop_t uv;
    uv_prepare_t before_wait;
    uv_timer_t timer;
    uv_poll_t root_poll;
    int root_events; /* that root_poll is started for */
    int signal_fd;
    uv_poll_t signal_poll;

    int stdio_epoll;
    uv_poll_t stdio_poll;
    uv_idle_t file_input; /* reads an input that epoll refuses, since it is always ready */
    bool watches_input;
    bool watches_reader;
};

static void send_to_root(void *arg, const Step__Message *message)
{
    struct session_loop *loop = arg;
    if (message->body_case == STEP__MESSAGE__BODY_SIGNAL)
        router_send_to_all(&loop->router, message);
    else
        launch_job_send(loop->job, message);
}

static void print_output(void *arg, const Step__Output *output, size_t credit)
{
    struct session_loop *loop = arg;
    printer_add_output(loop->printer, 0, output, credit);
}

static void report(void *arg, const char *text)
{
    struct session_loop *loop = arg;
    /* Ctrl-C must reach us while it may not reach the rank. */
    console_restore();
    printer_add_message(loop->printer, text);
}

static void finish_output(void *arg, const char *message)
{
    struct session_loop *loop = arg;
    console_hide_progress();
    console_restore();
    printer_finish(loop->printer, message);
}

static const struct session_ops session_ops = {
    .send = send_to_root,
    .print_output = print_output,
    .report = report,
    .finish = finish_output,
    .now_ms = io_now_ms,
};

static void on_printer_progress(void *arg, const struct printer_progress *progress)
{
    struct session_loop *loop = arg;
    if (progress->write_error)
        session_on_output_error(&loop->session, progress->write_error);
    session_on_output_written(&loop->session, progress->credit);
    spawner_on_output_written(loop->spawner, progress->spawned_credit);
    if (progress->finished)
        uv_stop(&loop->uv);
}

/* Stops the ranks and ourselves, and returns when we are continued. The ranks get SIGSTOP, since
 * they are in sessions of their own, where the kernel ignores SIGTSTP. */
static void suspend_job(struct session_loop *loop)
{
    session_on_signal(&loop->session, SIGSTOP);
    console_restore();
    raise(SIGSTOP);
    session_on_signal(&loop->session, SIGCONT);
}

/* Blocks the signals that we pass on, and returns a descriptor that delivers them, or -1. This is
 * used in place of uv_signal_t, whose handles restore the fatal default action when they close. */
static int open_signal_fd(void)
{
    static const int handled[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        /* A signal that we were started ignoring, as under nohup, stays ignored. */
        struct sigaction action;
        if (sigaction(handled[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&blocked, handled[i]);
    }
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    return signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void read_signal(struct session_loop *loop)
{
    struct signalfd_siginfo info;
    if (read(loop->signal_fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGTSTP) {
        suspend_job(loop);
    } else if (info.ssi_signo == SIGWINCH) {
        Step__Size size;
        if (console_get_size(&size))
            session_on_resize(&loop->session, &size);
    } else {
        session_on_signal(&loop->session, (int)info.ssi_signo);
    }
}

static void on_signal_ready(uv_poll_t *handle, int status, int events)
{
    read_signal(handle->loop->data);
}

static void dispatch_message(struct session_loop *loop, const struct channel_message *received)
{
    Step__Message *message = received->message;
    int64_t ending_since = loop->session.ending_since;
    struct error error;
    if (spawner_handle(loop->spawner, loop->job, message))
        return;
    router_handle(&loop->router, loop->job, message);
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_STARTED:
        job_maps_on_started(&loop->job->maps, message->started, loop->printer);
        inspector_on_started(loop->inspector);
        break;
    case STEP__MESSAGE__BODY_EXAMINED:
        if (job_maps_on_examined(&loop->job->maps, message->examined, &error) < 0)
            session_fail(&loop->session, error.text);
        break;
    case STEP__MESSAGE__BODY_ATTACHED:
        inspector_on_attached(loop->inspector);
        break;
    case STEP__MESSAGE__BODY_SUSPEND:
        if (console_is_ours())
            suspend_job(loop);
        break;
    case STEP__MESSAGE__BODY_HEARTBEAT:
        if (ending_since && io_now_ms() - ending_since >= CONSOLE_PROGRESS_AFTER_MS)
            root_show_awaited(&loop->job->root, message->heartbeat, "end");
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        /* A scheduler may signal us and the ranks at once. The signal then explains the failure,
         * so the session must hear of it first, in whichever order libuv reports the two. */
        read_signal(loop);
        session_on_message(&loop->session, message, received->frame_size);
        break;
    default:
        session_on_message(&loop->session, message, received->frame_size);
        break;
    }
}

/* Returns -1 if the stream to the root step has ended or is corrupt. */
static int read_root(struct session_loop *loop, struct error *error)
{
    struct channel *channel = &loop->job->root.channel;
    if (channel_read(channel) < 0)
        return root_explain_loss(error);
    while (!loop->session.is_over) {
        struct arena arena = {0};
        struct channel_message received;
        int found = channel_next(channel, &arena, &received, error);
        if (found > 0)
            dispatch_message(loop, &received);
        arena_release(&arena);
        if (found <= 0)
            return found;
    }
    return 0;
}

static void on_root_ready(uv_poll_t *handle, int status, int events)
{
    struct session_loop *loop = handle->loop->data;
    struct error error;
    /* After an error libuv stops the handle, though the step's last messages may be unread. */
    if (status < 0)
        loop->root_events = 0;
    else if (!(events & UV_READABLE))
        return;
    if (read_root(loop, &error) < 0)
        session_on_root_lost(&loop->session, error.text);
}

static void read_input(struct session_loop *loop)
{
    uint8_t chunk[STEP_CHUNK];
    if (!session_wants_input(&loop->session))
        return;
    ssize_t got = read(STDIN_FILENO, chunk, sizeof chunk);
    if (got < 0 && (errno == EAGAIN || errno == EINTR || console_in_background()))
        return;
    session_on_input(&loop->session, chunk, got > 0 ? (size_t)got : 0);
}

static void on_file_input(uv_idle_t *handle)
{
    read_input(handle->loop->data);
}

static void on_stdio_ready(uv_poll_t *handle, int status, int events)
{
    struct session_loop *loop = handle->loop->data;
    struct epoll_event ready[2];
    int count = epoll_wait(loop->stdio_epoll, ready, COUNT_OF(ready), 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].data.fd == STDIN_FILENO)
            read_input(loop);
        else if (loop->session.watches_reader)
            session_on_output_error(&loop->session, EPIPE);
    }
}

static void on_timer(uv_timer_t *handle)
{
    struct session_loop *loop = handle->loop->data;
    if (!session_check_deadlines(&loop->session))
        return;
    /* The printer may be stuck in a write, so it can't be joined. The steps will see us go. */
    console_restore();
    _exit(loop->session.status);
}

/* Also writes what is queued for the root step. */
static void watch_root(struct session_loop *loop)
{
    int events = 0;
    if (!loop->session.is_over) {
        events = UV_READABLE;
        if (channel_flush(&loop->job->root.channel))
            events |= UV_WRITABLE;
    }
    if (events == loop->root_events)
        return;
    loop->root_events = events;
    uv_poll_start(&loop->root_poll, events, on_root_ready);
}

static void watch_input(struct session_loop *loop, bool wanted)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = STDIN_FILENO};
    if (wanted == loop->watches_input)
        return;
    loop->watches_input = wanted;
    if (!wanted) {
        epoll_ctl(loop->stdio_epoll, EPOLL_CTL_DEL, STDIN_FILENO, NULL);
        uv_idle_stop(&loop->file_input);
    } else if (epoll_ctl(loop->stdio_epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) < 0) {
        uv_idle_start(&loop->file_input, on_file_input);
    }
}

/* With no events asked for, epoll reports only errors and hang-ups. It refuses a regular file,
 * which has no reader to lose. */
static void watch_reader(struct session_loop *loop, bool wanted)
{
    struct epoll_event event = {.data.fd = loop->targets[0].fds[0]};
    if (wanted == loop->watches_reader)
        return;
    loop->watches_reader = wanted;
    epoll_ctl(loop->stdio_epoll, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, event.data.fd, &event);
}

static void set_timer(struct session_loop *loop, bool awaits_foreground)
{
    int64_t now = io_now_ms();
    int64_t wake_at = session_next_deadline(&loop->session);
    if (awaits_foreground && (!wake_at || wake_at > now + FOREGROUND_CHECK_MS))
        wake_at = now + FOREGROUND_CHECK_MS;
    if (!wake_at) {
        uv_timer_stop(&loop->timer);
        return;
    }
    uv_update_time(&loop->uv);
    uv_timer_start(&loop->timer, on_timer, wake_at > now ? (uint64_t)(wake_at - now) : 0, 0);
}

static void update_watchers(uv_prepare_t *handle)
{
    struct session_loop *loop = handle->loop->data;
    const struct session *session = &loop->session;
    bool wants_input = session_wants_input(session);
    bool awaits_foreground = wants_input && console_in_background();
    bool reads_input = wants_input && !awaits_foreground;

    if (reads_input && session->job->is_interactive && !session->silent_nodes)
        console_make_raw(session->plan->size > 1);
    watch_root(loop);
    watch_input(loop, reads_input);
    watch_reader(loop, session->watches_reader);
    set_timer(loop, awaits_foreground);
}

/* Returns 0 or a libuv error. close_handles undoes it in either case. */
static int open_handles(struct session_loop *loop)
{
    uv_timer_init(&loop->uv, &loop->timer);
    uv_idle_init(&loop->uv, &loop->file_input);
    uv_prepare_init(&loop->uv, &loop->before_wait);
    uv_prepare_start(&loop->before_wait, update_watchers);

    loop->stdio_epoll = epoll_create1(EPOLL_CLOEXEC);
    if (loop->stdio_epoll < 0)
        return uv_translate_sys_error(errno);
    int result = uv_poll_init(&loop->uv, &loop->stdio_poll, loop->stdio_epoll);
    if (result < 0)
        return result;
    uv_poll_start(&loop->stdio_poll, UV_READABLE, on_stdio_ready);

    result = uv_poll_init(&loop->uv, &loop->signal_poll, loop->signal_fd);
    if (result < 0)
        return result;
    uv_poll_start(&loop->signal_poll, UV_READABLE, on_signal_ready);

    return uv_poll_init(&loop->uv, &loop->root_poll, loop->job->root.channel.fd);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* The handles are fields of `loop`, so it must last until the uv_run here has closed them. */
static void close_handles(struct session_loop *loop)
{
    uv_walk(&loop->uv, close_handle, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    if (loop->stdio_epoll >= 0)
        close(loop->stdio_epoll);
}

static struct printer *create_printer(struct session_loop *loop)
{
    const struct plan *plan = loop->job->plan;
    struct lines_options lines = {
        .targets = loop->targets,
        .target_count = plan->app_count,
        .ranks = plan->size,
        .label = plan->label,
        .passes_rank_0 = loop->job->spec.is_interactive || (plan->size == 1 && !plan->label),
    };
    return printer_create(&loop->uv, &lines, on_printer_progress, loop);
}

/* Returns 0 or a libuv error. */
static int run_until_finished(struct session_loop *loop)
{
    int result = uv_loop_init(&loop->uv);
    if (result < 0)
        return result;
    loop->uv.data = loop;
    result = open_handles(loop);
    if (result == 0) {
        loop->printer = create_printer(loop);
        loop->router.printer = loop->printer;
        loop->spawner = spawner_create(&loop->router);
        loop->inspector = inspector_create(&loop->router);
        uv_run(&loop->uv, UV_RUN_DEFAULT);
        inspector_close(loop->inspector);
        spawner_abandon(loop->spawner);
        router_release(&loop->router);
        printer_close(loop->printer);
    }
    close_handles(loop);
    inspector_destroy(loop->inspector);
    spawner_destroy(loop->spawner);
    uv_loop_close(&loop->uv);
    return result;
}

int session_loop_run(struct launch_job *job, const struct lines_target *targets)
{
    struct session_loop loop = {.job = job, .targets = targets, .signal_fd = open_signal_fd()};
    if (loop.signal_fd < 0)
        return log_error("can't listen for signals: %s", strerror(errno));
    loop.session = (struct session){
        .ops = &session_ops,
        .arg = &loop,
        .plan = job->plan,
        .job = &job->spec,
        .resource_report = job->plan->dry_run ? stdout : stderr,
    };
    loop.router = (struct router){.uv = &loop.uv, .session = &loop.session, .jobs = job};

    /* The job goes out first, so that the steps start its ranks while we set up the loop. */
    session_start(&loop.session);
    packet_tune_malloc();
    int result = run_until_finished(&loop);
    job->root.ended_cleanly = loop.session.is_over && !loop.session.lost_a_node;
    session_release(&loop.session);
    close(loop.signal_fd);
    if (result < 0)
        return log_error("can't watch the job: %s; see ulimit -n", uv_strerror(result));
    return loop.session.status;
}
