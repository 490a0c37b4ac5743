/* posix_spawn does the work. Unlike execvp it doesn't give a script with no "#!" line to /bin/sh,
 * so that is done here. */
#include "proto/util/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/argv.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"

enum {
    GETENT_TIMEOUT_MS = 10000
};

void subprocess_redirect(struct subprocess *subprocess, int target, int source)
{
    if (subprocess->fd_count == SUBPROCESS_MAX_FDS) {
        subprocess->too_many_fds = true;
        return;
    }
    subprocess->fds[subprocess->fd_count].target = target;
    subprocess->fds[subprocess->fd_count].source = source;
    subprocess->fd_count++;
}

/* This and the next two return 0 or an errno, as posix_spawn does. */
static int add_redirections(const struct subprocess *subprocess,
                            posix_spawn_file_actions_t *actions)
{
    if (subprocess->too_many_fds)
        return EMFILE;
    for (size_t i = 0; i < subprocess->fd_count; i++) {
        int target = subprocess->fds[i].target;
        int source = subprocess->fds[i].source;
        int cause;
        if (source == SUBPROCESS_DEV_NULL)
            cause = posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0);
        else
            cause = posix_spawn_file_actions_adddup2(actions, source, target);
        if (cause)
            return cause;
    }
    return 0;
}

static int spawn_program(const struct subprocess *subprocess, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    short flags = 0;

    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    if (subprocess->new_session)
        flags |= POSIX_SPAWN_SETSID;
    if (subprocess->default_signals) {
        flags |= POSIX_SPAWN_SETSIGDEF;
        posix_spawnattr_setsigdefault(&attributes, subprocess->default_signals);
    }
    if (subprocess->signal_mask) {
        flags |= POSIX_SPAWN_SETSIGMASK;
        posix_spawnattr_setsigmask(&attributes, subprocess->signal_mask);
    }
    posix_spawnattr_setflags(&attributes, flags);

    int cause = add_redirections(subprocess, &actions);
    if (!cause)
        cause = posix_spawn(pid, subprocess->path, &actions, &attributes, subprocess->argv,
                            subprocess->envp);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static int spawn_shell_script(const struct subprocess *script, pid_t *pid)
{
    struct argv argv = {0};
    argv_add(&argv, "/bin/sh");
    argv_add(&argv, script->path);
    argv_add_all(&argv, script->argv + 1);

    struct subprocess shell = *script;
    shell.path = "/bin/sh";
    shell.argv = argv.words;
    int cause = argv.failed ? ENOMEM : spawn_program(&shell, pid);
    argv_release(&argv);
    return cause;
}

pid_t subprocess_start(const struct subprocess *subprocess, struct error *error)
{
    pid_t pid = -1;
    int cause = spawn_program(subprocess, &pid);
    if (cause == ENOEXEC)
        cause = spawn_shell_script(subprocess, &pid);
    if (!cause)
        return pid;
    errno = cause;
    return error_set(error, "can't run %s: %m", subprocess->path);
}

int subprocess_shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int subprocess_wait(pid_t pid)
{
    int wait_status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &wait_status, 0));
    return subprocess_shell_status(wait_status);
}

/* Returns whether the end of the output was reached. */
static bool read_within(int fd, int64_t timeout_ms, struct buffer *out)
{
    int64_t deadline = io_now_ms() + timeout_ms;
    for (;;) {
        char chunk[4096];
        int64_t left = deadline - io_now_ms();
        if (timeout_ms == SUBPROCESS_NO_TIMEOUT)
            left = -1;
        else if (left <= 0)
            return false;
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left);
        if (ready < 0 && errno != EINTR)
            return false;
        if (ready <= 0)
            continue;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
        if (got <= 0)
            return got == 0;
        if (buffer_append(out, chunk, (size_t)got) < 0)
            return false;
    }
}

int subprocess_capture(const struct subprocess *subprocess, int64_t timeout_ms, struct buffer *out,
                       struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, "can't run %s: %m", subprocess->path);

    /* The pipe goes first: where the caller's own 0 or 2 is closed, it may have that number. */
    struct subprocess piped = *subprocess;
    piped.fd_count = 0;
    subprocess_redirect(&piped, STDOUT_FILENO, ends[1]);
    for (size_t i = 0; i < subprocess->fd_count; i++)
        subprocess_redirect(&piped, subprocess->fds[i].target, subprocess->fds[i].source);

    int status = -1;
    pid_t pid = subprocess_start(&piped, error);
    close(ends[1]);
    if (pid > 0) {
        if (!read_within(ends[0], timeout_ms, out))
            kill(pid, SIGKILL);
        status = subprocess_wait(pid);
    }
    close(ends[0]);
    return status;
}

void subprocess_tool_output(char *const *argv, int64_t timeout_ms, struct buffer *out)
{
    struct error error;
    char path[PATH_MAX];
    if (exec_find(argv[0], "/usr/bin", path, &error) != 0 &&
        exec_find(argv[0], getenv("PATH"), path, &error) != 0)
        return;
    struct subprocess program = {.path = path, .argv = argv, .envp = environ};
    /* Our own stdin and stderr may be a rank's, which the tool must leave alone. */
    subprocess_redirect(&program, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&program, STDERR_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_capture(&program, timeout_ms, out, &error);
}

void subprocess_account_field(const char *user, enum account_field field, struct buffer *out)
{
    char uid[sizeof "4294967295"];
    struct buffer entry = {0};
    snprintf(uid, sizeof uid, "%u", geteuid());
    subprocess_tool_output((char *[]){"getent", "passwd", user ? (char *)user : uid, NULL},
                           GETENT_TIMEOUT_MS, &entry);
    char *rest = entry.data;
    for (unsigned skipped = 0; skipped < field; skipped++)
        strsep(&rest, ":");
    if (rest)
        buffer_append(out, rest, strcspn(rest, ":\n"));
    buffer_release(&entry);
}
