/* vfork, because copying the step's page tables would cost more than the exec, and posix_spawn can
 * neither bind nor limit a child. The step has no signal handlers that could run in the child. */
#include "daemon/step/spawn.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/exec.h"
#include "proto/util/process.h"

/* As far as this node's hard limits allow. */
static void apply_limits(const struct spawn *spawn)
{
    for (size_t i = 0; i < spawn->limit_count; i++) {
        struct rlimit limit;
        if (getrlimit(spawn->limits[i]->resource, &limit) < 0)
            continue;
        rlim_t soft = spawn->limits[i]->soft;
        if (soft == limit.rlim_cur)
            continue;
        limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
        setrlimit(spawn->limits[i]->resource, &limit);
    }
}

static void fill_in_pid(char *const *envp)
{
    for (; *envp; envp++)
        if (strcmp(*envp, SPAWN_PID_VARIABLE "=" SPAWN_PID_SPACE) == 0)
            snprintf(*envp + sizeof SPAWN_PID_VARIABLE, sizeof SPAWN_PID_SPACE, "%d",
                     (int)getpid());
}

static int become_rank(const struct spawn *spawn, struct error *error)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = 0; fd <= SPAWN_PMI_FD; fd++)
        dup2(spawn->fds[fd], fd);
    process_close_from(SPAWN_PMI_FD + 1);
    if (spawn->takes_terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    fill_in_pid(spawn->envp);
    if (spawn->cpus && sched_setaffinity(0, spawn->cpus_size, spawn->cpus) < 0) {
        error_set(error, "can't bind it to its CPUs: %s", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    apply_limits(spawn);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return exec_file(spawn->path, spawn->argv, spawn->envp, error);
}

// NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
int spawn_run(const struct spawn *spawn, pid_t *pid, struct error *error)
{
    /* The child shares our memory until its exec, and leaves here why that failed. */
    volatile int status = 0;
    pid_t child = vfork();
    if (child == 0) {
        status = become_rank(spawn, error);
        _exit(status);
    }
    if (child < 0) {
        error_set(error, "can't start a process (%s); see ulimit -u", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    if (status)
        waitpid(child, NULL, 0);
    else
        *pid = child;
    return status;
}
// NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
