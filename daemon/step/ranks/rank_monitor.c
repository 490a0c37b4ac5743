#include "daemon/step/ranks/rank_monitor.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/reaper.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/mailbox.h"
#include "daemon/step/pmi/pmi1_server.h"
#include "daemon/step/ranks/claims.h"
#include "daemon/step/stdio/output_relay.h"
#include "proto/util/io.h"

enum {
    /* For the likes of "exec > >(tee log)" to finish writing after their rank has ended. */
    LINGER_MS = 500,
    /* A slow reader makes that longer, but not for one that would write for ever. */
    LINGER_BYTES_A_RANK = 1024 * 1024,
    STRANDED_MS = 3000,
};

static void judge(struct rank *rank, int status)
{
    struct job *job = rank->job;
    if (WIFSIGNALED(status))
        blame_death(rank, 128 + WTERMSIG(status), "rank %u on %s was killed by signal %d (%s)%s",
                    rank->number, job->host, WTERMSIG(status), strsignal(WTERMSIG(status)),
                    WCOREDUMP(status) ? ", and dumped core" : "");
    else if (WEXITSTATUS(status))
        blame_death(rank, WEXITSTATUS(status), "rank %u on %s exited with status %d", rank->number,
                    job->host, WEXITSTATUS(status));
    else if (rank->joined && !rank->finalized && !job->ending)
        blame_death(rank, 1, "rank %u on %s exited without calling MPI_Finalize or PMIx_Finalize",
                    rank->number, job->host);
}

static struct rank *find_by_pid(const struct job *job, pid_t pid)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (job->ranks[i].pid == pid)
            return &job->ranks[i];
    return NULL;
}

static void end_rank(struct rank *rank, int status)
{
    /* What it said last, such as "abort" or "finalize", counts first. */
    mailbox_catch_up();
    pmi1_server_catch_up(rank->job->pmi1, rank);
    rank->ended = true;
    rank->job->running--;
    judge(rank, status);
}

static void sweep(struct job *job)
{
    alarm_cancel(job->killer);
    sweep_kill_all();
    job->swept = true;
    claims_release(job);
    relay_drain(job->relay);
}

/* Those in a rank's group were told with it. */
static void ask_to_end(void *job, pid_t child)
{
    pid_t group = getpgid(child);
    const struct rank *rank = find_by_pid(job, group);
    if (group > 1 && !(rank && rank->signalled))
        kill(-group, SIGTERM);
}

static void wait_for_leftovers(struct job *job)
{
    if (!sweep_has_children() || (!job->ending && !relay_has_writers(job->relay))) {
        sweep(job);
    } else if (!job->lingering) {
        job->lingering = true;
        job->output_at_end = relay_own_total(job->relay);
        if (job->ending)
            sweep_visit_children(ask_to_end, job);
        else
            alarm_set(job->killer, LINGER_MS);
    }
}

void ranks_reap(struct job *job)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        struct rank *rank = find_by_pid(job, pid);
        if (rank && !rank->ended)
            end_rank(rank, status);
    }
    if (!job->running && !job->swept)
        wait_for_leftovers(job);
}

/* A process loses its program first, then its sockets, and only then can it be reaped. */
bool ranks_any_is_dying(const struct job *job)
{
    for (const struct rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        char path[32];
        char first;
        snprintf(path, sizeof path, "/proc/%d/exe", (int)rank->pid);
        if (rank->pid && !rank->ended && readlink(path, &first, 1) < 0 && errno == ENOENT)
            return true;
    }
    return false;
}

static void signal_all(struct job *job, int number)
{
    for (uint32_t i = 0; i < job->rank_count; i++) {
        struct rank *rank = &job->ranks[i];
        if (!rank->pid || rank->ended)
            continue;
        kill(-rank->pid, number);
        rank->signalled = job->ending;
    }
}

void ranks_signal(struct job *job, const Step__Signal *signal)
{
    if (signal->ends_job && !job->swept && !job->lingering && (!job->ending || !signal->grace_ms))
        alarm_set(job->killer, signal->grace_ms);
    job->ending |= signal->ends_job;
    signal_all(job, (int)signal->number);
    if (signal->ends_job)
        signal_all(job, SIGCONT);
    if (signal->number == SIGKILL && job->lingering && !job->swept)
        sweep(job);
}

void ranks_on_alarm(void *arg)
{
    struct job *job = arg;
    if (job->running) {
        /* They are reaped and judged as usual; what they leave gets no more time. */
        signal_all(job, SIGKILL);
        alarm_set(job->killer, 10);
    } else if (!job->ending && relay_is_held_up(job->relay) &&
               relay_own_total(job->relay) - job->output_at_end <
                   (size_t)job->rank_count * LINGER_BYTES_A_RANK) {
        alarm_set(job->killer, LINGER_MS);
    } else {
        sweep(job);
        job_check_done(job);
    }
}

void ranks_check_stranded(struct job *job)
{
    const struct rank *waiting = NULL;
    const struct rank *absent = NULL;
    for (const struct rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        if (!waiting && rank->joined && !rank->finalized && !rank->ended)
            waiting = rank;
        if (!absent && rank->ended && !rank->joined)
            absent = rank;
    }
    if (!waiting || !absent || job->ending)
        job->stranded_since = 0;
    else if (!job->stranded_since)
        job->stranded_since = io_now_ms();
    else if (io_now_ms() - job->stranded_since >= STRANDED_MS)
        blame_failure(job, 1,
                      "rank %u on %s ended without calling MPI_Init, which rank %u has called",
                      absent->number, job->host, waiting->number);
}
