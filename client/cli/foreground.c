/* Signals are blocked, read from a signalfd, and relayed with kill.
 *
 * The kernel doesn't say whether a signal was sent to us alone or to our whole process group. That
 * matters, because srun takes a second SIGINT as an order to kill its step. So a second child, the
 * witness, waits in the group with its signals blocked, and we ask whether it got the signal too.
 *
 * Both children are forked here and not started by subprocess.h, because both run our own code.
 * The witness never execs. The command must set its parent-death signal, wait for the witness, and
 * rewrite a launcher's arguments before its exec. */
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
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

enum {
    WITNESS_TIMEOUT_US = 500000
};

/* All signals but those that report a fault of our own. */
static void fill_relayed_signals(sigset_t *set)
{
    static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigfillset(set);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(set, faults[i]);
}

/* Reads signal numbers from `fd`, and answers each with whether that signal was pending here.
 *
 * The witness changes its name and erases its command line. Otherwise `pkill -f rankenv` would
 * reach it too, and look like a signal to the group. */
static _Noreturn void witness_main(int fd)
{
    prctl(PR_SET_NAME, "signal-witness");
    struct buffer words = {0};
    if (io_read_file("/proc/self/cmdline", &words) == 0)
        memset(program_invocation_name, 0, words.size);
    dup2(fd, STDIN_FILENO);
    process_close_from(STDOUT_FILENO);
    unsigned char number;
    while (read(STDIN_FILENO, &number, 1) == 1) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        unsigned char got = sigtimedwait(&one, NULL, &(struct timespec){0}) == number;
        if (write(STDIN_FILENO, &got, 1) != 1)
            break;
    }
    _exit(0);
}

/* A failure is not an error, since was_sent_to_group can do without the witness. */
static void start_witness(struct foreground *child)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    child->witness_pid = fork();
    if (child->witness_pid == 0)
        witness_main(ends[1]);
    close(ends[1]);
    child->witness_fd = ends[0];
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = WITNESS_TIMEOUT_US},
               sizeof(struct timeval));
}

static void stop_witness(struct foreground *child)
{
    if (child->witness_fd >= 0)
        close(child->witness_fd);
    if (child->witness_pid > 0)
        kill(child->witness_pid, SIGKILL);
    child->witness_fd = -1;
}

/* Returns whether the witness got this signal too, or -1 if it doesn't answer. */
static int ask_witness(const struct foreground *child, int number)
{
    unsigned char byte = (unsigned char)number;
    if (child->witness_fd < 0)
        return -1;
    if (send(child->witness_fd, &byte, 1, MSG_NOSIGNAL) != 1)
        return -1;
    if (TEMP_FAILURE_RETRY(recv(child->witness_fd, &byte, 1, 0)) != 1)
        return -1;
    return byte;
}

static bool was_sent_to_group(struct foreground *child, const struct signalfd_siginfo *info)
{
    int answer = ask_witness(child, (int)info->ssi_signo);
    if (answer >= 0)
        return answer;
    /* Now we must guess. A terminal signals the group, except that SIGHUP goes to the session's
     * leader alone. */
    stop_witness(child);
    return info->ssi_code == SI_KERNEL && info->ssi_signo != SIGHUP;
}

/* Lets a signal that we keep blocked have its usual effect on us. */
static void raise_unblocked(int number)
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

/* Returns whether the child has ended. If it has stopped, we stop too, for our shell to see. */
static bool reap_child(struct foreground *child)
{
    int status;
    while (waitpid(child->pid, &status, WNOHANG | WUNTRACED) > 0) {
        if (!WIFSTOPPED(status)) {
            child->wait_status = status;
            return true;
        }
        /* A debugger's SIGSTOP is not job control, and nobody would continue us. */
        bool is_job_control = WSTOPSIG(status) != SIGSTOP || child->asked_to_stop;
        if (is_job_control && !is_pending(SIGCONT))
            raise_unblocked(WSTOPSIG(status));
        child->asked_to_stop = false;
    }
    return false;
}

/* A stop signal discards a pending SIGCONT, and the reverse, in the witness too. The earlier signal
 * would then seem to have been sent to us alone, and passing it on would undo the later one. */
static bool is_superseded(int number)
{
    if (number == SIGCONT)
        return is_pending(SIGTSTP) || is_pending(SIGTTIN) || is_pending(SIGTTOU);
    return (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) && is_pending(SIGCONT);
}

static void relay_signal(struct foreground *child, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    pid_t sender = (pid_t)info->ssi_pid;
    bool to_group = was_sent_to_group(child, info) || is_superseded(number);
    if (number == SIGINT && (to_group || info->ssi_code == SI_KERNEL))
        child->interrupted = true;
    if (number == SIGTSTP)
        child->asked_to_stop = true;

    /* A signal that we caused ourselves, such as SIGPIPE, is not the child's concern. */
    if (sender == getpid())
        return;
    if (to_group) {
        /* The child has it already, unless it has left our group. */
        if (getpgid(child->pid) != getpgrp())
            kill(child->pid, number);
        return;
    }
    pid_t target = sender == child->pid ? getppid() : child->pid;
    /* A parent outside our PID namespace shows as 0, which kill would take for the group. */
    if (target > 0)
        kill(target, number);
}

static void on_signal(uv_poll_t *poll, int status, int events)
{
    struct foreground *child = poll->data;
    struct signalfd_siginfo info;
    while (read(child->signal_fd, &info, sizeof info) == sizeof info)
        if (info.ssi_signo != SIGCHLD)
            relay_signal(child, &info);
    if (!reap_child(child))
        return;
    stop_witness(child);
    uv_close((uv_handle_t *)poll, NULL);
    close(child->signal_fd);
    /* SIGPIPE stays blocked, so that a closed stderr can't replace the child's exit status. */
    sigaddset(&child->old_mask, SIGPIPE);
    sigprocmask(SIG_SETMASK, &child->old_mask, NULL);
    uv_stop(poll->loop);
}

int foreground_start(struct foreground *child, uv_loop_t *loop, int (*exec_command)(void *arg),
                     void *arg)
{
    sigset_t relayed;
    pid_t parent = getpid();
    *child = (struct foreground){.witness_fd = -1};
    fill_relayed_signals(&relayed);
    /* If SIGCHLD were ignored, the kernel would keep no exit status for us. */
    sighandler_t old_sigchld = signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &relayed, &child->old_mask);
    child->signal_fd = signalfd(-1, &relayed, SFD_NONBLOCK | SFD_CLOEXEC);
    if (child->signal_fd < 0)
        return -1;
    /* The child waits on this until the witness has started. */
    int gate = eventfd(0, EFD_CLOEXEC);
    if (gate < 0)
        return -1;
    child->pid = fork();
    if (child->pid < 0)
        return -1;
    if (child->pid == 0) {
        /* SIGKILL is the one signal that we can't relay. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(128 + SIGKILL);
        if (TEMP_FAILURE_RETRY(eventfd_read(gate, &(eventfd_t){0})) < 0)
            _exit(128 + SIGKILL);
        signal(SIGCHLD, old_sigchld);
        sigprocmask(SIG_SETMASK, &child->old_mask, NULL);
        _exit(exec_command(arg));
    }
    start_witness(child);
    eventfd_write(gate, 1);
    close(gate);
    child->poll.data = child;
    uv_poll_init(loop, &child->poll, child->signal_fd);
    return uv_poll_start(&child->poll, UV_READABLE, on_signal);
}

void foreground_release(struct foreground *child)
{
    if (child->witness_pid > 0)
        TEMP_FAILURE_RETRY(waitpid(child->witness_pid, NULL, 0));
    child->witness_pid = 0;
}

int foreground_status(const struct foreground *child)
{
    return subprocess_shell_status(child->wait_status);
}

void foreground_reraise_interrupt(const struct foreground *child)
{
    if (child->interrupted && WIFSIGNALED(child->wait_status) &&
        WTERMSIG(child->wait_status) == SIGINT)
        raise_unblocked(SIGINT);
}
