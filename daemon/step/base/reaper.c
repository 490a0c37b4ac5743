#include "daemon/step/base/reaper.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/text.h"

bool sweep_has_children(void)
{
    siginfo_t child;
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

/* waitid knows our children without a file being opened for every process of the node. */
static bool is_child(pid_t pid)
{
    siginfo_t child;
    return waitid(P_PID, (id_t)pid, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void sweep_visit_children(void (*visit)(void *arg, pid_t child), void *arg)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)text_number(entry->d_name, INT_MAX);
        if (pid > 0 && is_child(pid))
            visit(arg, pid);
    }
    closedir(processes);
}

static void kill_child(void *killed, pid_t child)
{
    /* Its group too, so that something that forks without end can't stay ahead of us. */
    pid_t group = getpgid(child);
    if (group > 1 && group != getpgrp())
        kill(-group, SIGKILL);
    if (kill(child, SIGKILL) == 0)
        *(bool *)killed = true;
}

void sweep_kill_all(void)
{
    while (sweep_has_children()) {
        bool killed = false;
        sweep_visit_children(kill_child, &killed);
        /* What has become another user's is beyond us. */
        if (waitpid(-1, NULL, __WALL | (killed ? 0 : WNOHANG)) <= 0)
            return;
        while (waitpid(-1, NULL, __WALL | WNOHANG) > 0)
            continue;
    }
}
