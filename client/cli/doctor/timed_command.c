#include "client/cli/doctor/timed_command.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/doctor/interrupt.h"
#include "client/launchers/wrap.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_AT_ONCE = 64,
    MAX_OUTPUT = 64 * 1024,
    /* For a launcher to end its ranks. */
    GRACE_MS = 2000,
    /* A task's end can't be told from its output's, which ssh's master may keep open. */
    TICK_MS = 10,
    SUMMARY_SIZE = 300,
};

static int become(const struct task *task, int output)
{
    struct error error;
    char path[PATH_MAX];
    int input = memfd_create("input", MFD_CLOEXEC);
    setsid();
    interrupt_allow();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if ((task->input && pwrite(input, task->input, strlen(task->input), 0) < 0) ||
        dup2(input, STDIN_FILENO) < 0)
        return log_error("can't prepare its input: %m");
    int status = exec_find(task->command.words[0], env_get(task->env, "PATH"), path, &error);
    if (status == 0)
        status = wrap_exec(path, task->command.words, task->env, &error);
    dprintf(STDERR_FILENO, "%s\n", error.text);
    return status;
}

static bool start(struct task *task, int64_t limit_ms)
{
    int ends[2] = {-1, -1};
    check_oom_status(-task->command.failed);
    task->end = TASK_EXITED;
    task->pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (task->pid == 0)
        _exit(become(task, ends[1]));
    if (task->pid < 0) {
        task->status = EXIT_OWN_FAILURE;
        buffer_format(&task->output, "can't start it: %m");
        close(ends[0]);
    } else {
        task->fd = ends[0];
        task->deadline = io_now_ms() + limit_ms;
        fcntl(task->fd, F_SETFL, O_NONBLOCK);
    }
    close(ends[1]);
    return task->pid > 0;
}

static void stop_reading(struct task *task)
{
    if (task->fd >= 0)
        close(task->fd);
    task->fd = -1;
}

/* One read, so that a task that prints without end still meets its deadline. */
static void read_some(struct task *task)
{
    char chunk[MAX_OUTPUT];
    ssize_t count = task->fd < 0 ? 0 : read(task->fd, chunk, sizeof chunk);
    if (count == 0)
        stop_reading(task);
    for (ssize_t i = 0; i < count && task->output.size < MAX_OUTPUT; i++)
        if (chunk[i] && chunk[i] != '\r')
            buffer_add_char(&task->output, chunk[i]);
}

/* Returns whether it is over. One that not even SIGKILL ends, as on a dead mount, is abandoned. */
static bool advance(struct task *task)
{
    siginfo_t info = {0};
    waitid(P_PID, (id_t)task->pid, &info, WEXITED | WNOHANG | WNOWAIT);
    read_some(task);
    bool cut_short = task->end != TASK_TIMED_OUT && interrupt_is_pending();
    if (!info.si_pid && io_now_ms() < task->deadline && !cut_short)
        return false;
    if (!info.si_pid && task->end != TASK_TIMED_OUT) {
        task->end = TASK_TIMED_OUT;
        task->deadline = io_now_ms() + GRACE_MS;
        kill(-task->pid, SIGTERM);
        return false;
    }
    kill(-task->pid, SIGKILL);
    waitpid(task->pid, NULL, WNOHANG);
    task->status = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
    stop_reading(task);
    return true;
}

static void await_any(struct task *const *running, size_t count)
{
    struct pollfd fds[MAX_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        fds[i] = (struct pollfd){.fd = running[i]->fd, .events = POLLIN};
    poll(fds, count, TICK_MS);
}

void tasks_run(struct task *tasks, size_t count, int64_t limit_ms)
{
    struct task *running[MAX_AT_ONCE];
    size_t active = 0;
    size_t timed_out = 0;
    signal(SIGCHLD, SIG_DFL);
    for (size_t next = 0;;) {
        bool given_up = timed_out >= MAX_AT_ONCE || interrupt_is_pending();
        for (; next < count && active < MAX_AT_ONCE && !given_up; next++)
            if (start(&tasks[next], limit_ms))
                running[active++] = &tasks[next];
        if (!active)
            return;
        await_any(running, active);
        for (size_t i = active; i-- > 0;) {
            if (advance(running[i])) {
                timed_out += running[i]->end == TASK_TIMED_OUT;
                running[i] = running[--active];
            }
        }
    }
}

bool task_succeeded(const struct task *task)
{
    return task->end == TASK_EXITED && task->status == 0;
}

/* Open MPI wraps its messages, and frames them with dashes. */
void task_summarise(const struct task *task, char *text, size_t size)
{
    static const char blanks[] = " \t\n";
    struct buffer words = {0};
    for (const char *at = buffer_text(&task->output);
         *(at += strspn(at, blanks)) && words.size < size;) {
        size_t length = strcspn(at, blanks);
        if (strspn(at, "-=*") < length)
            buffer_format(&words, "%s%.*s", words.size ? " " : "", (int)length, at);
        at += length;
    }
    if (!words.size)
        buffer_format(&words, "status %d", task->status);
    if (!text_copy(text, size, buffer_text(&words)))
        memcpy(text + size - sizeof "...", "...", sizeof "...");
    buffer_release(&words);
}

char *task_ask_version(const char *program, struct env *env, int64_t limit_ms)
{
    char answer[SUMMARY_SIZE];
    struct task task = {.env = env};
    argv_add(&task.command, program);
    argv_add(&task.command, "--version");
    tasks_run(&task, 1, limit_ms);
    task_summarise(&task, answer, sizeof answer);
    task_release(&task);
    return xstrdup(answer);
}

void task_release(struct task *task)
{
    argv_release(&task->command);
    buffer_release(&task->output);
}
