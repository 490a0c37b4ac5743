#include "client/cli/foreground.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/process.h"

enum {
    WITNESS_TIMEOUT_US = 500000
};

static void relayed_signals(sigset_t *set)
{
    static const int own[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigfillset(set);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        sigdelset(set, own[i]);
}

/* The kernel doesn't say whether a signal was sent to us or to our whole group, and srun takes a
 * second SIGINT as an order to kill. So a witness sits in the group, and is asked if it got one
 * too. It gives up our command line, or `pkill -f rankenv` would look like a signal to the group.
 */
static _Noreturn void be_witness(int fd)
{
    prctl(PR_SET_NAME, "signal-witness");
    struct buffer words = {0};
    if (io_read_file("/proc/self/cmdline", &words) == 0)
        memset(program_invocation_name, 0, words.size);
    dup2(fd, STDIN_FILENO);
    process_close_from(STDOUT_FILENO);
    for (unsigned char number; read(STDIN_FILENO, &number, 1) == 1;) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        unsigned char got = sigtimedwait(&one, NULL, &(struct timespec){0}) == number;
        if (write(STDIN_FILENO, &got, 1) != 1)
            break;
    }
    _exit(0);
}

static void start_witness(struct foreground *child)
{
    int ends[2];
    child->witness = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    child->witness_pid = fork();
    if (child->witness_pid == 0)
        be_witness(ends[1]);
    close(ends[1]);
    child->witness = ends[0];
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = WITNESS_TIMEOUT_US},
               sizeof(struct timeval));
}

static void shut_down_witness(struct foreground *child)
{
    if (child->witness >= 0)
        close(child->witness);
    if (child->witness_pid > 0)
        kill(child->witness_pid, SIGKILL);
    child->witness = -1;
}

static bool went_to_group(struct foreground *child, const struct signalfd_siginfo *info)
{
    unsigned char byte = (unsigned char)info->ssi_signo;
    if (child->witness >= 0 && send(child->witness, &byte, 1, MSG_NOSIGNAL) == 1 &&
        TEMP_FAILURE_RETRY(recv(child->witness, &byte, 1, 0)) == 1)
        return byte;
    shut_down_witness(child);
    return info->ssi_code == SI_KERNEL && info->ssi_signo != SIGHUP;
}

static void raise_plainly(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

static bool is_pending(int number)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number);
}

/* A debugger's SIGSTOP is not job control: nobody would continue us. */
static bool reap(struct foreground *child)
{
    int status;
    while (waitpid(child->pid, &status, WNOHANG | WUNTRACED) > 0) {
        if (!WIFSTOPPED(status)) {
            child->wait_status = status;
            return true;
        }
        if ((WSTOPSIG(status) != SIGSTOP || child->asked_to_stop) && !is_pending(SIGCONT))
            raise_plainly(WSTOPSIG(status));
        child->asked_to_stop = false;
    }
    return false;
}

/* A stop signal wipes out a pending SIGCONT, and the reverse, in the witness too. One that has been
 * overtaken so would seem to be ours alone, and passing it on would undo the later one. */
static bool is_overtaken(int number)
{
    if (number == SIGCONT)
        return is_pending(SIGTSTP) || is_pending(SIGTTIN) || is_pending(SIGTTOU);
    return (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) && is_pending(SIGCONT);
}

static void relay(struct foreground *child, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    pid_t sender = (pid_t)info->ssi_pid;
    bool to_group = went_to_group(child, info) || is_overtaken(number);
    child->interrupted |= number == SIGINT && (to_group || info->ssi_code == SI_KERNEL);
    child->asked_to_stop |= number == SIGTSTP;
    /* What we brought on ourselves, such as SIGPIPE, is ours. */
    if (sender == getpid())
        return;
    /* A parent outside our PID namespace shows as 0, which kill takes for the group. */
    pid_t target = sender == child->pid && !to_group ? getppid() : child->pid;
    if (target > 0 && (!to_group || getpgid(child->pid) != getpgrp()))
        kill(target, number);
}

static void signalled(uv_poll_t *poll, int status, int events)
{
    struct foreground *child = poll->data;
    struct signalfd_siginfo info;
    while (read(child->signals, &info, sizeof info) == sizeof info)
        if (info.ssi_signo != SIGCHLD)
            relay(child, &info);
    if (!reap(child))
        return;
    shut_down_witness(child);
    uv_close((uv_handle_t *)poll, NULL);
    close(child->signals);
    sigaddset(&child->old_mask, SIGPIPE);
    sigprocmask(SIG_SETMASK, &child->old_mask, NULL);
    uv_stop(poll->loop);
}

int foreground_start(struct foreground *child, uv_loop_t *loop, int (*become)(void *arg), void *arg)
{
    sigset_t relayed;
    pid_t parent = getpid();
    *child = (struct foreground){.witness = -1};
    relayed_signals(&relayed);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &relayed, &child->old_mask);
    child->signals = signalfd(-1, &relayed, SFD_NONBLOCK | SFD_CLOEXEC);
    /* The command waits here until the witness is in place. */
    int gate = eventfd(0, EFD_CLOEXEC);
    child->pid = child->signals < 0 || gate < 0 ? -1 : fork();
    if (child->pid < 0)
        return -1;
    if (child->pid == 0) {
        /* SIGKILL is the one signal that can't be passed on by hand. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent || TEMP_FAILURE_RETRY(eventfd_read(gate, &(eventfd_t){0})) < 0)
            _exit(128 + SIGKILL);
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &child->old_mask, NULL);
        _exit(become(arg));
    }
    start_witness(child);
    eventfd_write(gate, 1);
    close(gate);
    child->poll.data = child;
    uv_poll_init(loop, &child->poll, child->signals);
    return uv_poll_start(&child->poll, UV_READABLE, signalled);
}

void foreground_release(struct foreground *child)
{
    if (child->witness_pid > 0)
        TEMP_FAILURE_RETRY(waitpid(child->witness_pid, NULL, 0));
    child->witness_pid = 0;
}

int foreground_status(const struct foreground *child)
{
    return WIFSIGNALED(child->wait_status) ? 128 + WTERMSIG(child->wait_status)
                                           : WEXITSTATUS(child->wait_status);
}

void foreground_share_fate(const struct foreground *child)
{
    if (child->interrupted && WIFSIGNALED(child->wait_status) &&
        WTERMSIG(child->wait_status) == SIGINT)
        raise_plainly(SIGINT);
}
