/* A libuv loop watches each command's output and deadline, and SIGCHLD. The end of the output can't
 * stand for the end of the command, since an ssh master may keep the pipe open.
 *
 * Commands are forked here, and not by uv_spawn or subprocess_start, because the child has work to
 * do first: it asks for a signal at our death, and prepares a launcher as rankenv run would. */
#include "client/cli/doctor/timed_command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "client/cli/doctor/interrupt.h"
#include "client/launchers/wrap.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

enum {
    MAX_RUNNING = 64,
    /* After this many the rest are given up, so that a dead cluster doesn't cost a time limit for
     * every MAX_RUNNING of its nodes. */
    MAX_TIMEOUTS = MAX_RUNNING,
    MAX_OUTPUT = 1024 * 1024, /* a node with many modules has much to say of its variables */
    PIPE_SIZE = 64 * 1024,    /* so that one read empties a pipe */
    GRACE_MS = 2000,          /* from SIGTERM to SIGKILL, for a launcher to end its ranks */
    VERSION_SIZE = 300,
};

/* A command that has been started. It is freed only after the loop has ended. */
struct command_process {
    struct command_pool *pool;
    struct timed_command *command;
    pid_t pid;     /* also its process group */
    int output_fd; /* -1 once closed, and output_poll with it */
    uv_poll_t output_poll;
    uv_timer_t deadline;
};

struct command_pool {
    uv_loop_t loop;
    uv_signal_t child_signal;
    uv_poll_t interrupt_poll;
    int64_t limit_ms;
    struct timed_command *commands;
    struct command_process *processes; /* one for each command */
    size_t count;
    size_t next; /* the first command that hasn't been started */
    struct command_process *running[MAX_RUNNING];
    size_t running_count;
    size_t timeouts;
};

static void start_waiting_commands(struct command_pool *pool);

/* Runs in the child. Returns only on failure, with the exit status. */
static int exec_command(const struct timed_command *command, int output_fd)
{
    struct error error;
    char path[PATH_MAX];
    int input_fd = memfd_create("input", MFD_CLOEXEC);
    setsid();
    signal(SIGCHLD, SIG_DFL);
    interrupt_allow();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    const char *input = command->input ? command->input : "";
    if (pwrite(input_fd, input, strlen(input), 0) < 0 || dup2(input_fd, STDIN_FILENO) < 0)
        return log_error("can't prepare its input: %m");
    int status = exec_find(command->argv.words[0], env_get(command->env, "PATH"), path, &error);
    if (status == 0)
        status = wrap_exec(path, command->argv.words, command->env, &error);
    dprintf(STDERR_FILENO, "%s\n", error.text);
    return status;
}

static void close_output(struct command_process *process)
{
    if (process->output_fd < 0)
        return;
    uv_close((uv_handle_t *)&process->output_poll, NULL);
    close(process->output_fd);
    process->output_fd = -1;
}

/* Reads only once, so that a command that prints without end still meets its deadline. */
static void read_output(struct command_process *process)
{
    struct buffer *output = &process->command->output;
    char chunk[PIPE_SIZE];
    if (process->output_fd < 0)
        return;
    ssize_t count = read(process->output_fd, chunk, sizeof chunk);
    if (count == 0)
        close_output(process);
    for (ssize_t i = 0; i < count && output->size < MAX_OUTPUT; i++)
        if (chunk[i] != '\0' && chunk[i] != '\r')
            buffer_add_char(output, chunk[i]);
}

/* The child is left unreaped, so that its id still names its own process group. */
static bool has_exited(const struct command_process *process)
{
    siginfo_t info = {0};
    waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
}

/* This doesn't wait, so a child that not even SIGKILL ends, as on a dead mount, is abandoned. The
 * last entry of `running` moves into the process's place. */
static void end_process(struct command_process *process)
{
    struct command_pool *pool = process->pool;
    int wait_status = W_EXITCODE(0, SIGKILL);
    read_output(process);
    kill(-process->pid, SIGKILL);
    waitpid(process->pid, &wait_status, WNOHANG);
    process->command->status = subprocess_shell_status(wait_status);
    close_output(process);
    uv_close((uv_handle_t *)&process->deadline, NULL);

    if (process->command->end == TIMED_COMMAND_TIMED_OUT)
        pool->timeouts++;
    size_t index = 0;
    while (pool->running[index] != process)
        index++;
    pool->running_count--;
    pool->running[index] = pool->running[pool->running_count];
}

static void on_grace_over(uv_timer_t *timer)
{
    struct command_process *process = timer->data;
    end_process(process);
    start_waiting_commands(process->pool);
}

static void terminate_process(struct command_process *process)
{
    if (process->command->end == TIMED_COMMAND_TIMED_OUT)
        return;
    if (!has_exited(process))
        process->command->end = TIMED_COMMAND_TIMED_OUT;
    kill(-process->pid, SIGTERM);
    uv_timer_start(&process->deadline, on_grace_over, GRACE_MS, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    terminate_process(timer->data);
}

static void on_output(uv_poll_t *poll, int status, int events)
{
    read_output(poll->data);
}

static void on_child_signal(uv_signal_t *handle, int signal_number)
{
    struct command_pool *pool = handle->data;
    /* Backwards, since end_process moves the last entry. */
    for (size_t i = pool->running_count; i > 0; i--)
        if (has_exited(pool->running[i - 1]))
            end_process(pool->running[i - 1]);
    start_waiting_commands(pool);
}

static void on_interrupt(uv_poll_t *poll, int status, int events)
{
    struct command_pool *pool = poll->data;
    uv_poll_stop(poll);
    for (size_t i = 0; i < pool->running_count; i++)
        terminate_process(pool->running[i]);
}

static void record_start_failure(struct timed_command *command, int cause)
{
    command->end = TIMED_COMMAND_EXITED;
    command->status = EXIT_OWN_FAILURE;
    buffer_format(&command->output, "can't start it: %s", strerror(cause));
}

static void start_command(struct command_pool *pool, struct timed_command *command,
                          struct command_process *process)
{
    int ends[2];
    check_oom_status(command->argv.failed ? -1 : 0);
    if (pipe2(ends, O_CLOEXEC) < 0) {
        record_start_failure(command, errno);
        return;
    }
    pid_t pid = fork();
    if (pid == 0)
        _exit(exec_command(command, ends[1]));
    if (pid < 0) {
        record_start_failure(command, errno);
        close(ends[0]);
        close(ends[1]);
        return;
    }
    close(ends[1]);

    command->end = TIMED_COMMAND_EXITED;
    *process = (struct command_process){
        .pool = pool, .command = command, .pid = pid, .output_fd = ends[0]};
    pool->running[pool->running_count++] = process;
    /* This also makes the pipe non-blocking. */
    check_oom_status(uv_poll_init(&pool->loop, &process->output_poll, ends[0]));
    process->output_poll.data = process;
    uv_poll_start(&process->output_poll, UV_READABLE, on_output);
    uv_timer_init(&pool->loop, &process->deadline);
    process->deadline.data = process;
    uv_update_time(&pool->loop);
    uv_timer_start(&process->deadline, on_deadline, (uint64_t)pool->limit_ms, 0);
}

static void start_waiting_commands(struct command_pool *pool)
{
    if (pool->timeouts >= MAX_TIMEOUTS || interrupt_is_pending())
        return;
    while (pool->next < pool->count && pool->running_count < MAX_RUNNING) {
        start_command(pool, &pool->commands[pool->next], &pool->processes[pool->next]);
        pool->next++;
    }
}

/* Our caller may have left SIGCHLD blocked. */
static void watch_children(struct command_pool *pool)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_UNBLOCK, &child_signal, NULL);
    uv_signal_init(&pool->loop, &pool->child_signal);
    pool->child_signal.data = pool;
    uv_signal_start(&pool->child_signal, on_child_signal, SIGCHLD);
    uv_unref((uv_handle_t *)&pool->child_signal);
}

static void watch_interrupts(struct command_pool *pool, int fd)
{
    check_oom_status(uv_poll_init(&pool->loop, &pool->interrupt_poll, fd));
    pool->interrupt_poll.data = pool;
    uv_poll_start(&pool->interrupt_poll, UV_READABLE, on_interrupt);
    uv_unref((uv_handle_t *)&pool->interrupt_poll);
}

void timed_command_run_all(struct timed_command *commands, size_t count, int64_t limit_ms)
{
    struct command_pool pool = {.limit_ms = limit_ms, .commands = commands, .count = count};
    if (count == 0)
        return;
    int interrupt_fd = interrupt_open_fd();
    int cause = interrupt_fd < 0 ? errno : -uv_loop_init(&pool.loop);
    if (cause) {
        for (size_t i = 0; i < count; i++)
            record_start_failure(&commands[i], cause);
        goto out;
    }

    /* Only the processes' handles keep the loop running, so it ends with the last of them. */
    watch_children(&pool);
    watch_interrupts(&pool, interrupt_fd);
    pool.processes = xcalloc(count, sizeof *pool.processes);
    start_waiting_commands(&pool);
    uv_run(&pool.loop, UV_RUN_DEFAULT);

    uv_close((uv_handle_t *)&pool.child_signal, NULL);
    uv_close((uv_handle_t *)&pool.interrupt_poll, NULL);
    uv_run(&pool.loop, UV_RUN_DEFAULT);
    uv_loop_close(&pool.loop);
    free(pool.processes);
out:
    if (interrupt_fd >= 0)
        close(interrupt_fd);
}

bool timed_command_succeeded(const struct timed_command *command)
{
    return command->end == TIMED_COMMAND_EXITED && command->status == 0;
}

/* Open MPI wraps its messages and frames them with dashes, so lines are joined, and words that are
 * only a frame are dropped. */
void timed_command_summarise(const struct timed_command *command, char *text, size_t size)
{
    static const char blanks[] = " \t\n";
    struct buffer words = {0};
    const char *at = buffer_text(&command->output);
    while (*at && words.size < size) {
        at += strspn(at, blanks);
        size_t length = strcspn(at, blanks);
        if (strspn(at, "-=*") < length)
            buffer_format(&words, "%s%.*s", words.size ? " " : "", (int)length, at);
        at += length;
    }
    if (!words.size)
        buffer_format(&words, "status %d", command->status);
    if (!text_copy(text, size, buffer_text(&words)))
        memcpy(text + size - sizeof "...", "...", sizeof "...");
    buffer_release(&words);
}

void timed_command_release(struct timed_command *command)
{
    argv_release(&command->argv);
    buffer_release(&command->output);
}

char *timed_command_ask_version(const char *program, struct env *env, int64_t limit_ms)
{
    char answer[VERSION_SIZE];
    struct timed_command command = {.env = env};
    argv_add(&command.argv, program);
    argv_add(&command.argv, "--version");
    timed_command_run_all(&command, 1, limit_ms);
    timed_command_summarise(&command, answer, sizeof answer);
    timed_command_release(&command);
    return xstrdup(answer);
}
