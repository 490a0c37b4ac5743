/* Starts one rank. It gets a session of its own, four descriptors, and dies with the step. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/step/message.h"
#include "proto/util/error.h"

enum {
    SPAWN_PMI_FD = 3
};

/* A rank that is to start with this variable and value gets its pid there. */
#define SPAWN_PID_VARIABLE "SLURM_TASK_PID"
#define SPAWN_PID_SPACE "not-yet-known"

struct spawn {
    const char *path;
    char *const *argv;
    char *const *envp;
    int fds[SPAWN_PMI_FD + 1]; /* each above SPAWN_PMI_FD, or 0 for the step's own /dev/null */
    const cpu_set_t *cpus;     /* NULL to stay unbound */
    size_t cpus_size;
    Step__Limit *const *limits;
    size_t limit_count;
    bool takes_terminal; /* its input becomes its controlling terminal */
};

/* Returns 0 once the program runs, or the exit status that says why it doesn't. */
int spawn_run(const struct spawn *spawn, pid_t *pid, struct error *error);
