#include "proto/util/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/io.h"

enum {
    ACCOUNT_TIMEOUT_MS = 10000
};

static pid_t spawn_with_output(char *const *argv, int output)
{
    pid_t pid;
    char path[PATH_MAX];
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return -1;
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    /* Our own input and errors may be a rank's. */
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    snprintf(path, sizeof path, "/usr/bin/%s", argv[0]);
    int cause = posix_spawn(&pid, path, &actions, NULL, argv, environ);
    if (cause)
        cause = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause ? -1 : pid;
}

/* Returns whether the end of the output was reached. */
static bool read_within(int fd, int64_t limit_ms, struct buffer *out)
{
    int64_t deadline = io_now_ms() + limit_ms;
    for (;;) {
        char chunk[4096];
        int64_t left = deadline - io_now_ms();
        if (limit_ms == CAPTURE_NO_LIMIT)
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

void capture_output(char *const *argv, int64_t limit_ms, struct buffer *out)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    pid_t pid = spawn_with_output(argv, ends[1]);
    close(ends[1]);
    if (pid > 0) {
        if (!read_within(ends[0], limit_ms, out))
            kill(pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    }
    close(ends[0]);
}

void capture_account(const char *user, enum account_field field, struct buffer *out)
{
    char uid[sizeof "4294967295"];
    struct buffer entry = {0};
    snprintf(uid, sizeof uid, "%u", geteuid());
    capture_output((char *[]){"getent", "passwd", user ? (char *)user : uid, NULL},
                   ACCOUNT_TIMEOUT_MS, &entry);
    char *rest = entry.data;
    for (unsigned i = 0; i < field; i++)
        strsep(&rest, ":");
    if (rest)
        buffer_append(out, rest, strcspn(rest, ":\n"));
    buffer_release(&entry);
}
