/* rankenv-step starts and looks after one node's ranks of a native launch, and serves them PMIx and
 * PMI. A daemon or the CLI starts it with a control socket (proto/step/control_socket.h), and
 * hands it a stream to its parent. It serves one launch at a time. It stays for the next unless a
 * rank has talked to its PMIx server, which can't be trusted to forget.
 *
 * It is two processes, so that killing either one leaves the other to end the ranks. The first is
 * the supervisor, which does nothing but wait for its child, the step. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/reaper.h"
#include "daemon/step/driver.h"
#include "daemon/step/overlay/heartbeat.h"
#include "daemon/step/overlay/root_address.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/pmix/pmix_tool.h"
#include "daemon/step/ranks/rank_env.h"
#include "proto/step/control_socket.h"
#include "proto/step/inspection.h"
#include "proto/step/session_folder.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/wire/local.h"

/* It has no "rankenv" in it, so that "pkill -9 rankenv" leaves somebody to clean up. */
#define SUPERVISOR_NAME "rank-keeper"

struct step_process {
    char *folder;
    struct overlay overlay;
    struct root_address *root_address;
    struct job *job; /* NULL between jobs */
    int signal_fd;
};

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
#pragma GCC visibility push(default)
/* It exists only in a sanitized build. */
void __lsan_do_leak_check(void) __attribute__((weak));
const char *__lsan_default_options(void);
const char *__lsan_default_suppressions(void);
#pragma GCC visibility pop

/* libpmix loses memory as it starts, and with each get, fence and log. Some of the functions that
 * do so have no symbol, and they also allocate a fence's data, so the library is named whole. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix.so\n";
}

/* A suppression matches any frame of the allocation's stack, and libpmix is the caller of every
 * upcall. With stacks this short, what our upcalls allocate is still checked. To debug with longer
 * ones, set malloc_context_size in LSAN_OPTIONS. */
const char *__lsan_default_options(void)
{
    return "malloc_context_size=4";
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)

/* It ends by _exit, since libpmix's destructors would run under its live thread. That skips the
 * leak check of a sanitized build too, so the check is called by hand. */
static _Noreturn void exit_step(struct step_process *step)
{
    reaper_kill_all();
    pmix_host_stop();
    session_folder_remove(step->folder);
    if (__lsan_do_leak_check)
        __lsan_do_leak_check();
    _exit(0);
}

static _Noreturn void fail_step(struct step_process *step, const char *cause)
{
    char host[HOST_SIZE];
    struct error error;
    local_host(host);
    error_set(&error, "lost %s: %s", host, cause);
    Step__Failure failure = overlay_make_failure(&step->overlay, STEP__FAULT__FAULT_OTHER,
                                                 EXIT_OWN_FAILURE, error.text);
    failure.lost = true;
    overlay_send_up(&step->overlay, STEP_MESSAGE(FAILURE, failure, &failure));
    exit_step(step);
}

static bool can_serve_again(const struct step_process *step)
{
    return !step->job || (step->job->done && !step->job->spent);
}

static void finish_launch(struct step_process *step)
{
    root_address_stop(step->root_address);
    overlay_finish(&step->overlay);
    if (!can_serve_again(step))
        exit_step(step);
    driver_destroy_job(step->job);
    step->job = NULL;
}

static bool is_ready_for_job(const struct step_process *step)
{
    return !step->job && step->overlay.fanout > 0;
}

static void begin_job(struct step_process *step, const struct channel_message *received)
{
    struct error error;
    if (!is_ready_for_job(step))
        fail_step(step, "a job came out of turn");
    step->job = driver_create_job(&step->overlay, received, step->folder, &error);
    if (!step->job)
        fail_step(step, error.text);
    root_address_stop(step->root_address);
    overlay_set_timeout(&step->overlay, step->job->spec->idle_timeout_ms);
    overlay_engage_children(&step->overlay, received);
    driver_start_job(step->job);
}

static void handle_parent_message(struct step_process *step, const struct channel_message *received)
{
    switch (received->message->body_case) {
    case STEP__MESSAGE__BODY_OVERLAY:
        overlay_build(&step->overlay, received);
        break;
    case STEP__MESSAGE__BODY_LISTEN:
    case STEP__MESSAGE__BODY_OFFER:
        if (!is_ready_for_job(step))
            fail_step(step, "a probe came out of turn");
        root_address_handle(step->root_address, received);
        break;
    case STEP__MESSAGE__BODY_JOB:
        begin_job(step, received);
        break;
    case STEP__MESSAGE__BODY_FINISH:
        finish_launch(step);
        break;
    default:
        if (step->job)
            driver_handle_message(step->job, ROUTE_UP, received);
        break;
    }
}

static void handle_child_message(struct step_process *step, int child,
                                 const struct channel_message *received)
{
    const Step__Message *message = received->message;
    Step__Message__BodyCase kind = message->body_case;
    /* The next launch may have other children, and is not to hear of this one's end. */
    if (!step->overlay.in_launch)
        return;
    if (kind == STEP__MESSAGE__BODY_OVERLAY_READY)
        overlay_handle_ready(&step->overlay.children[child], message->overlay_ready);
    else if (kind == STEP__MESSAGE__BODY_HEARTBEAT)
        heartbeat_handle(&step->overlay.children[child], message->heartbeat);
    else if (step->job)
        driver_handle_message(step->job, child, received);
    else if (kind == STEP__MESSAGE__BODY_FAILURE || kind == STEP__MESSAGE__BODY_OFFER ||
             kind == STEP__MESSAGE__BODY_ROOT_ADDR)
        overlay_send_up(&step->overlay, message);
}

static void on_message(void *step, int from, const struct channel_message *received)
{
    if (from == ROUTE_UP)
        handle_parent_message(step, received);
    else
        handle_child_message(step, from, received);
}

static void on_child_lost(void *arg, uint32_t child)
{
    struct step_process *step = arg;
    if (step->job)
        driver_handle_lost_child(step->job, child);
}

static void on_parent_lost(void *arg)
{
    struct step_process *step = arg;
    /* This comes first, so that a launch right after this one finds the tree as it stands. */
    if (can_serve_again(step))
        control_socket_send(CONTROL_SOCKET_FD, CONTROL_SOCKET_FREE, -1, NULL);
    finish_launch(step);
}

static void on_tick(void *arg)
{
    struct step_process *step = arg;
    heartbeat_tick(&step->overlay, step->job ? step->job->spec->slurm_job : "");
    if (step->job)
        driver_tick(step->job);
}

static void on_control_socket(void *arg, int events)
{
    struct step_process *step = arg;
    struct control_socket_note note;
    int got = control_socket_receive(CONTROL_SOCKET_FD, &note);
    if (got < 0)
        fail_step(step, "its rankenvd has gone");
    if (got == 0 || note.kind != CONTROL_SOCKET_SERVE)
        return;
    if (note.stream >= 0 && !step->overlay.parent)
        overlay_attach_parent(&step->overlay, note.stream);
}

static void on_signal(void *arg, int events)
{
    struct step_process *step = arg;
    struct signalfd_siginfo signal;
    if (read(step->signal_fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo != SIGCHLD)
        fail_step(step, "its rankenv-step was told to end");
    if (step->job)
        driver_advance(step->job);
}

/* No signal has a handler, and all but those of a crash are blocked before any thread exists, so a
 * rank need only have them unblocked. Signals that our starter ignored are reset. */
static void block_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGABRT);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigismember(&all, number))
            signal(number, SIG_DFL);
}

static int open_signal_fd(void)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGTERM);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGHUP);
    return signalfd(-1, &wanted, SFD_CLOEXEC);
}

static _Noreturn void supervise_step(pid_t step, const char *folder, char *argv0)
{
    close(CONTROL_SOCKET_FD);
    prctl(PR_SET_NAME, SUPERVISOR_NAME);
    strncpy(argv0, SUPERVISOR_NAME, strlen(argv0));
    session_folder_remove_abandoned();
    waitpid(step, NULL, 0);
    reaper_kill_all();
    session_folder_remove(folder);
    _exit(0);
}

/* Returns 0 in the child, which gets SIGTERM if the supervisor dies, or -1 if it can't fork. */
static int fork_from_supervisor(const char *folder, char *argv0)
{
    pid_t supervisor = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t step = fork();
    if (step < 0)
        return -1;
    if (step > 0)
        supervise_step(step, folder, argv0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    /* The supervisor may have died before that took effect. */
    if (getppid() != supervisor)
        raise(SIGTERM);
    return 0;
}

static bool has_control_socket(void)
{
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(CONTROL_SOCKET_FD, SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
           type == SOCK_SEQPACKET;
}

static _Noreturn void run_step(struct step_process *step)
{
    rank_env_save_own();
    packet_tune_malloc();
    struct overlay_handler handler = {on_message, on_child_lost, on_parent_lost, on_tick, step};
    overlay_init(&step->overlay, CONTROL_SOCKET_FD, &handler);
    step->root_address = root_address_create(&step->overlay);
    loop_watch_set(loop_watch_create(CONTROL_SOCKET_FD, on_control_socket, step), UV_READABLE);
    loop_watch_set(loop_watch_create(step->signal_fd, on_signal, step), UV_READABLE);
    step->overlay.folder = step->folder;
    pmix_host_open(step->folder);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    exit_step(step);
}

int main(int argc, char **argv)
{
    static struct step_process step;
    if (argc > 1 && strcmp(argv[1], INSPECTION_TOOL_FLAG) == 0)
        return pmix_tool_main(argv + 2);
    if (argc != 1 || !has_control_socket())
        return log_error("rankenv-step is started by rankenv launch, not by hand");
    process_close_from(CONTROL_SOCKET_FD + 1);
    block_signals();
    process_allow_many_descriptors();
    if (chdir("/") == 0)
        step.folder = session_folder_create();
    if (!step.folder)
        return log_error("can't make a folder in $TMPDIR, /tmp or /dev/shm: %s", strerror(errno));
    if (fork_from_supervisor(step.folder, argv[0]) < 0)
        goto fail;
    step.signal_fd = open_signal_fd();
    if (step.signal_fd < 0)
        goto fail;
    run_step(&step);
fail:
    rmdir(step.folder);
    return log_error("can't start a step: %s", strerror(errno));
}
