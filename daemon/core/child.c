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
    void (*ended)(void *arg, int status);
    void *arg;
};

static struct child *children;
static struct event *sigchld;

static void reap(evutil_socket_t unused, short what, void *arg)
{
    for (struct child **place = &children; *place;) {
        struct child *child = *place;
        int status = 0;
        if (waitpid(child->pid, &status, WNOHANG) == 0) {
            place = &child->next;
            continue;
        }
        *place = child->next;
        if (child->ended)
            child->ended(child->arg, status);
        free(child);
    }
}

struct child *child_adopt(pid_t pid, void (*ended)(void *arg, int status), void *arg)
{
    if (!sigchld) {
        sigchld = check_oom(evsignal_new(node.base, SIGCHLD, reap, NULL));
        evsignal_add(sigchld, NULL);
        /* This first child may have ended before there was a handler. */
        raise(SIGCHLD);
    }
    struct child *child = xcalloc(1, sizeof *child);
    *child = (struct child){.next = children, .pid = pid, .ended = ended, .arg = arg};
    return children = child;
}

void child_signal(const struct child *child, int number)
{
    kill(-child->pid, number);
}

static const char *search_path(char *const *envp)
{
    for (; *envp; envp++)
        if (text_after(*envp, "PATH="))
            return text_after(*envp, "PATH=");
    return NULL;
}

pid_t child_spawn(char *const *argv, char *const *envp, int talk, int errors, struct error *error)
{
    char path[PATH_MAX];
    if (exec_find(argv[0], search_path(envp), path, error) != 0)
        return -1;
    sigset_t all;
    sigfillset(&all);
    struct subprocess program = {
        .path = path, .argv = argv, .envp = envp, .new_session = true, .default_signals = &all};
    subprocess_redirect(&program, STDIN_FILENO, talk);
    subprocess_redirect(&program, STDOUT_FILENO, talk);
    subprocess_redirect(&program, STDERR_FILENO, errors);
    return subprocess_start(&program, error);
}
