/* SIGCHLD doesn't say reliably which children have ended, so each signal polls them all. */
#include "daemon/core/child.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

struct child {
    struct child *next;
    pid_t pid;
    void (*on_end)(void *arg, int status);
    void *arg;
};

static struct child *children;
static struct event *sigchld;

static void reap_children(evutil_socket_t unused, short what, void *arg)
{
    struct child **place = &children;
    while (*place) {
        struct child *child = *place;
        int status = 0;
        if (waitpid(child->pid, &status, WNOHANG) == 0) {
            place = &child->next;
            continue;
        }
        *place = child->next;
        if (child->on_end)
            child->on_end(child->arg, status);
        free(child);
    }
}

struct child *child_adopt(pid_t pid, void (*on_end)(void *arg, int status), void *arg)
{
    if (!sigchld) {
        sigchld = check_oom(evsignal_new(node.base, SIGCHLD, reap_children, NULL));
        evsignal_add(sigchld, NULL);
        /* This first child may have ended before there was a handler. */
        raise(SIGCHLD);
    }
    struct child *child = xcalloc(1, sizeof *child);
    *child = (struct child){.next = children, .pid = pid, .on_end = on_end, .arg = arg};
    children = child;
    return child;
}

void child_signal(const struct child *child, int number)
{
    kill(-child->pid, number);
}

static const char *find_path_variable(char *const *envp)
{
    for (; *envp; envp++) {
        const char *value = text_after(*envp, "PATH=");
        if (value)
            return value;
    }
    return NULL;
}

pid_t child_spawn(char *const *argv, char *const *envp, int stdio_fd, int stderr_fd,
                  struct error *error)
{
    char path[PATH_MAX];
    if (exec_find(argv[0], find_path_variable(envp), path, error) != 0)
        return -1;
    sigset_t all;
    sigfillset(&all);
    struct subprocess program = {
        .path = path, .argv = argv, .envp = envp, .new_session = true, .default_signals = &all};
    subprocess_redirect(&program, STDIN_FILENO, stdio_fd);
    subprocess_redirect(&program, STDOUT_FILENO, stdio_fd);
    subprocess_redirect(&program, STDERR_FILENO, stderr_fd);
    return subprocess_start(&program, error);
}
