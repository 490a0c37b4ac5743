/* Children are found by asking waitid about each pid in /proc, which needs no file to be opened for
 * every process of the node. */
#include "daemon/step/base/reaper.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/text.h"

/* Neither waits nor reaps. */
static bool is_waitable(idtype_t type, pid_t pid)
{
    siginfo_t child;
    return waitid(type, (id_t)pid, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

bool reaper_has_children(void)
{
    return is_waitable(P_ALL, 0);
}

void reaper_visit_children(void (*visit)(void *arg, pid_t child), void *arg)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    const struct dirent *entry;
    while ((entry = readdir(processes))) {
        pid_t pid = (pid_t)text_number(entry->d_name, INT_MAX);
        if (pid > 0 && is_waitable(P_PID, pid))
            visit(arg, pid);
    }
    closedir(processes);
}

static void kill_child(void *arg, pid_t child)
{
    bool *killed_any = arg;
    /* Its group is killed too, so that something that forks without end can't stay ahead of us. */
    pid_t group = getpgid(child);
    if (group > 1 && group != getpgrp())
        kill(-group, SIGKILL);
    if (kill(child, SIGKILL) == 0)
        *killed_any = true;
}

void reaper_kill_all(void)
{
    while (reaper_has_children()) {
        bool killed_any = false;
        reaper_visit_children(kill_child, &killed_any);
        /* A child that has become another user's can't be killed, so don't wait for it. */
        if (waitpid(-1, NULL, __WALL | (killed_any ? 0 : WNOHANG)) <= 0)
            return;
        while (waitpid(-1, NULL, __WALL | WNOHANG) > 0)
            continue;
    }
}
