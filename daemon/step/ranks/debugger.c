/* Only a traced process stops at its exec, so the step traces each rank for that moment. The kernel
 * tells nobody when a debugger attaches, so the ranks' states are polled. */
#include "daemon/step/ranks/debugger.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    POLL_MS = 50
};

struct debugger {
    struct job *job;
    struct loop_timer *timer; /* NULL unless it is watching */
};

int debugger_prepare_child(void)
{
    /* Where Yama is on, only ancestors could attach otherwise. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0 ? -1 : 0;
}

/* It only looks at the rank's state, so that an exit is left for the monitor to reap. */
static bool wait_until_stopped(pid_t pid)
{
    siginfo_t state = {0};
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)pid, &state, WSTOPPED | WEXITED | WNOWAIT));
    return state.si_code == CLD_TRAPPED || state.si_code == CLD_STOPPED;
}

void debugger_leave_stopped(pid_t pid)
{
    if (wait_until_stopped(pid) && ptrace(PTRACE_DETACH, pid, NULL, (void *)SIGSTOP) == 0)
        wait_until_stopped(pid);
}

/* A process that a debugger has stopped is in the state "t". */
static bool is_still_stopped(const struct rank *rank)
{
    char path[32];
    struct buffer stat = {0};
    snprintf(path, sizeof path, "/proc/%d/stat", (int)rank->pid);
    io_read_file(path, &stat);
    const char *name_end = strrchr(buffer_text(&stat), ')');
    bool is_stopped = !name_end || (name_end[1] && strchr("TZX", name_end[2]));
    buffer_release(&stat);
    return is_stopped;
}

static void check_ranks(void *arg)
{
    struct debugger *debugger = arg;
    const struct job *job = debugger->job;
    for (uint32_t i = 0; i < job->rank_count; i++) {
        if (job->ranks[i].pid && !job->ranks[i].ended && !is_still_stopped(&job->ranks[i])) {
            overlay_send_up(job->overlay, STEP_MESSAGE(ATTACHED, attached, true));
            return;
        }
    }
    loop_timer_start(debugger->timer, POLL_MS);
}

void debugger_start_watching(struct debugger *debugger)
{
    debugger->timer = loop_timer_create(check_ranks, debugger);
    loop_timer_start(debugger->timer, POLL_MS);
}

void debugger_stop_watching(struct debugger *debugger)
{
    loop_timer_destroy(debugger->timer);
    debugger->timer = NULL;
}

struct debugger *debugger_create(struct job *job)
{
    struct debugger *debugger = xcalloc(1, sizeof *debugger);
    debugger->job = job;
    return debugger;
}

void debugger_destroy(struct debugger *debugger)
{
    debugger_stop_watching(debugger);
    free(debugger);
}
