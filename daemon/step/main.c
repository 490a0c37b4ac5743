/* rankenv-step: starts and supervises one node's ranks of a native launch, and serves them PMIx and
 * PMI-1. A daemon or the CLI starts it with a leash (proto/step/control_socket.h), and hands it a
 * stream to its parent. It serves one launch at a time, and stays for the next unless a rank has
 * talked to its PMIx server, which can't be trusted to forget. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/reaper.h"
#include "daemon/step/job/job.h"
#include "daemon/step/keeper.h"
#include "daemon/step/leaks.h"
#include "daemon/step/overlay/heartbeat.h"
#include "daemon/step/overlay/root_address.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/rank_env.h"
#include "daemon/step/wiring.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    /* libpmix keeps a few kilobytes of each job. */
    MAX_JOBS = 500
};

struct step {
    char *folder;
    struct tree tree;
    struct root_address *root_address;
    struct job *job;
    unsigned jobs;
    int signals;
};

/* By _exit, since libpmix's destructors would run under its live thread. */
static _Noreturn void quit(struct step *step)
{
    sweep_kill_all();
    pmix_host_stop();
    session_folder_remove(step->folder);
    leaks_check();
    _exit(0);
}

static _Noreturn void give_up(struct step *step, const char *cause)
{
    char host[HOST_SIZE];
    struct error error;
    local_host(host);
    error_set(&error, "lost %s: %s", host, cause);
    tree_send_failure(&step->tree, EXIT_OWN_FAILURE, error.text);
    quit(step);
}

static bool can_go_on(const struct step *step)
{
    return !step->job || (step->job->done && !step->job->spent);
}

static void finish(struct step *step)
{
    root_address_stop(step->root_address);
    tree_finish(&step->tree);
    if (!can_go_on(step))
        quit(step);
    job_destroy(step->job);
    step->job = NULL;
}

static void begin_job(struct step *step, const struct arrival *arrival)
{
    struct error error;
    if (step->job || !step->tree.fanout)
        give_up(step, "a job came out of turn");
    step->job = job_create(&step->tree, arrival, step->folder, &error);
    if (!step->job)
        give_up(step, error.text);
    step->job->spent = ++step->jobs >= MAX_JOBS;
    root_address_stop(step->root_address);
    heartbeat_set_timeout(&step->tree, step->job->spec->idle_timeout_ms);
    tree_engage(&step->tree, arrival);
    job_start(step->job);
}

static void find_root_address(struct step *step, const struct arrival *arrival)
{
    if (step->job || !step->tree.fanout)
        give_up(step, "a probe came out of turn");
    root_address_take(step->root_address, arrival);
}

static void from_parent(struct step *step, const struct arrival *arrival)
{
    Step__Message__BodyCase kind = arrival->message->body_case;
    if (kind == STEP__MESSAGE__BODY_OVERLAY)
        overlay_take(&step->tree, arrival);
    else if (kind == STEP__MESSAGE__BODY_LISTEN || kind == STEP__MESSAGE__BODY_OFFER)
        find_root_address(step, arrival);
    else if (kind == STEP__MESSAGE__BODY_JOB)
        begin_job(step, arrival);
    else if (kind == STEP__MESSAGE__BODY_FINISH)
        finish(step);
    else if (step->job)
        job_receive(step->job, ROUTE_UP, arrival);
}

static void from_child(struct step *step, int child, const struct arrival *arrival)
{
    const Step__Message *message = arrival->message;
    if (message->body_case == STEP__MESSAGE__BODY_WIRED)
        overlay_take_answer(&step->tree.children[child], message->wired);
    else if (message->body_case == STEP__MESSAGE__BODY_HEARTBEAT)
        heartbeat_take(&step->tree.children[child], message->heartbeat);
    else if (step->job)
        job_receive(step->job, child, arrival);
    else if (message->body_case == STEP__MESSAGE__BODY_FAILURE ||
             message->body_case == STEP__MESSAGE__BODY_OFFER ||
             message->body_case == STEP__MESSAGE__BODY_ROOT_ADDR)
        tree_send_up(&step->tree, message);
}

static void on_arrival(void *step, int from, const struct arrival *arrival)
{
    if (from == ROUTE_UP)
        from_parent(step, arrival);
    else
        from_child(step, from, arrival);
}

static void on_child_lost(void *arg, uint32_t child)
{
    struct step *step = arg;
    if (step->job)
        job_lose_child(step->job, child);
}

static void on_parent_lost(void *arg)
{
    struct step *step = arg;
    /* First, so that a launch right after this one finds the tree as it stands. */
    if (can_go_on(step))
        control_socket_send(CONTROL_SOCKET_FD, CONTROL_SOCKET_FREE, -1, NULL);
    finish(step);
}

static void on_tick(void *arg)
{
    struct step *step = arg;
    heartbeat_tick(&step->tree, step->job ? step->job->spec->slurm_job : "");
    if (step->job)
        job_tick(step->job);
}

static void on_control_socket(void *arg, int events)
{
    struct step *step = arg;
    struct control_socket_note note;
    int got = control_socket_receive(CONTROL_SOCKET_FD, &note);
    if (got < 0)
        give_up(step, "its rankenvd has gone");
    if (got > 0 && note.kind == CONTROL_SOCKET_SERVE && note.stream >= 0 && !step->tree.parent)
        tree_take_parent(&step->tree, note.stream);
}

static void on_signal(void *arg, int events)
{
    struct step *step = arg;
    struct signalfd_siginfo signal;
    if (read(step->signals, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo != SIGCHLD)
        give_up(step, "its rankenv-step was told to end");
    if (step->job)
        job_reap(step->job);
}

/* No signal has a handler, and all are blocked before any thread exists, so ranks need only have
 * them unblocked. What whoever started us ignored is forgotten. */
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

static int open_signals(void)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGTERM);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGHUP);
    return signalfd(-1, &wanted, SFD_CLOEXEC);
}

static bool has_control_socket(void)
{
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(CONTROL_SOCKET_FD, SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
           type == SOCK_SEQPACKET;
}

int main(int argc, char **argv)
{
    static struct step step;
    if (argc != 1 || !has_control_socket())
        return log_error("rankenv-step is started by rankenv launch, not by hand");
    process_close_from(CONTROL_SOCKET_FD + 1);
    block_signals();
    process_allow_many_descriptors();
    if (chdir("/") < 0 || !(step.folder = session_folder_create()))
        return log_error("can't make a folder in $TMPDIR, /tmp or /dev/shm: %s", strerror(errno));
    if (keeper_start(step.folder, argv[0]) < 0 || (step.signals = open_signals()) < 0) {
        rmdir(step.folder);
        return log_error("can't start a step: %s", strerror(errno));
    }

    environment_remember_own();
    packet_tune_malloc();
    tree_init(&step.tree,
              &(struct tree_handler){on_arrival, on_child_lost, on_parent_lost, on_tick, &step});
    step.root_address = root_address_create(&step.tree);
    watch_for(watch_create(CONTROL_SOCKET_FD, on_control_socket, &step), UV_READABLE);
    watch_for(watch_create(step.signals, on_signal, &step), UV_READABLE);
    pmix_host_start(step.folder);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    quit(&step);
}
