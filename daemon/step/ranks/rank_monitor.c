/* When the last rank has ended, the processes that the ranks left behind are killed. They may
 * linger first: for a moment if they can still write output, or for the rest of the grace period if
 * the job is being ended. */
#include "daemon/step/ranks/rank_monitor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/reaper.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmi/pmi_server.h"
#include "daemon/step/pmix/pmix_events.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/claims.h"
#include "daemon/step/stdio/output_relay.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"

enum {
    /* For the likes of "exec > >(tee log)" to finish writing after their rank has ended. */
    LINGER_MS = 500,
    /* A slow reader makes that longer, but not for a process that would write for ever. */
    MAX_LINGER_BYTES_PER_RANK = 1024 * 1024,
    /* Between a SIGKILL to the ranks and the next look at what is left. */
    KILL_RECHECK_MS = 10,
    /* How long a rank may wait in MPI for one that has ended, before that fails the job. */
    STRANDED_TIMEOUT_MS = 3000,
};

struct rank_monitor {
    struct job *job;
    struct loop_timer *kill_timer;
    int64_t stranded_since_ms; /* 0 unless a rank waits for one that will never come */
    size_t output_at_end;      /* output_relay_own_total when the last rank ended */
    bool is_lingering;
    bool is_finished;
};

bool rank_monitor_is_finished(const struct rank_monitor *monitor)
{
    return monitor->is_finished;
}

static struct rank *find_rank_by_pid(const struct job *job, pid_t pid)
{
    for (uint32_t i = 0; i < job->rank_count; i++)
        if (job->ranks[i].pid == pid)
            return &job->ranks[i];
    return NULL;
}

static bool is_awaited_by_parent(const struct rank *rank)
{
    return rank->job->spec->parent_waits && !rank->initialized;
}

/* Returns the status that the job is to have for it, or 0 if the rank has ended well. */
static int judge_exit(const struct rank *rank, int wait_status, struct error *error)
{
    const struct job *job = rank->job;
    int status = subprocess_shell_status(wait_status);
    if (WIFSIGNALED(wait_status)) {
        int number = WTERMSIG(wait_status);
        error_set(error, "rank %u on %s was killed by signal %d (%s)%s", rank->number, job->host,
                  number, strsignal(number), WCOREDUMP(wait_status) ? ", and dumped core" : "");
    } else if (status != 0) {
        error_set(error, "rank %u on %s exited with status %d", rank->number, job->host, status);
    } else if (rank->initialized && !rank->finalized && !job->ending) {
        error_set(error, "rank %u on %s exited without calling MPI_Finalize or PMIx_Finalize",
                  rank->number, job->host);
        return 1;
    } else if (is_awaited_by_parent(rank) && !job->ending) {
        error_set(error, "rank %u on %s ended without calling MPI_Init, which its parent waits for",
                  rank->number, job->host);
        return 1;
    }
    return status;
}

static void go_on_without(struct rank *rank, int status, bool by_signal, const struct error *error)
{
    struct job *job = rank->job;
    Step__Process source = STEP__PROCESS__INIT;
    source.job = job->spec->name;
    source.rank = rank->number;
    Step__Event death = STEP__EVENT__INIT;
    death.source = &source;
    death.code = pmix_events_death_code(by_signal, rank->initialized && !rank->finalized);
    death.reach = STEP__EVENT__REACH__LAUNCH;
    death.is_death = true;
    death.status = (uint32_t)status;
    Step__Failure failure =
        overlay_make_failure(job->overlay, STEP__FAULT__FAULT_DEATH, status, error->text);
    failure.death = &death;
    overlay_send_up(job->overlay, STEP_MESSAGE(FAILURE, failure, &failure));

    rank->is_excused = true;
    pmix_host_forget_rank(rank);
    collectives_excuse(job->collectives, rank->number);
    pmi_server_excuse_failed(job->pmi);
}

static void handle_rank_exit(struct rank *rank, int wait_status)
{
    struct job *job = rank->job;
    /* The rank's last words, such as an abort or a finalize, decide what its exit means. */
    loop_run_posted();
    pmi_server_read_client(job->pmi, rank);
    rank->ended = true;
    job->running--;
    uint32_t pair[] = {rank->number, (uint32_t)subprocess_shell_status(wait_status)};
    check_oom_status(buffer_append(&job->new_statuses, pair, sizeof pair));

    struct error error;
    int status = judge_exit(rank, wait_status, &error);
    if (status == 0)
        return;
    if (job->spec->keeps_going && !job->ending && !rank->aborted && !is_awaited_by_parent(rank))
        go_on_without(rank, status, WIFSIGNALED(wait_status), &error);
    else
        first_error_report_death(rank, status, &error);
}

static void kill_leftovers(struct rank_monitor *monitor)
{
    loop_timer_stop(monitor->kill_timer);
    reaper_kill_all();
    monitor->is_finished = true;
    claims_release(monitor->job);
    output_relay_drain(monitor->job->output);
}

/* A process in a rank's group has had the signal already, along with that rank. */
static void terminate_leftover(void *job, pid_t child)
{
    pid_t group = getpgid(child);
    const struct rank *leader = find_rank_by_pid(job, group);
    if (group > 1 && !(leader && leader->told_to_end))
        kill(-group, SIGTERM);
}

static void handle_leftovers(struct rank_monitor *monitor)
{
    struct job *job = monitor->job;
    bool may_linger =
        reaper_has_children() && (job->ending || output_relay_has_writers(job->output));
    if (!may_linger) {
        kill_leftovers(monitor);
        return;
    }
    if (monitor->is_lingering)
        return;
    monitor->is_lingering = true;
    monitor->output_at_end = output_relay_own_total(job->output);
    if (job->ending)
        reaper_visit_children(terminate_leftover, job);
    else
        loop_timer_start(monitor->kill_timer, LINGER_MS);
}

void rank_monitor_reap(struct rank_monitor *monitor)
{
    int wait_status;
    pid_t pid;
    while ((pid = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0) {
        struct rank *rank = find_rank_by_pid(monitor->job, pid);
        if (rank && !rank->ended)
            handle_rank_exit(rank, wait_status);
    }
    if (!monitor->job->running && !monitor->is_finished)
        handle_leftovers(monitor);
}

static void signal_ranks(struct job *job, int number)
{
    for (uint32_t i = 0; i < job->rank_count; i++) {
        struct rank *rank = &job->ranks[i];
        if (!rank->pid || rank->ended)
            continue;
        kill(-rank->pid, number);
        rank->told_to_end = job->ending;
    }
}

void rank_monitor_signal(struct rank_monitor *monitor, const Step__Signal *signal)
{
    struct job *job = monitor->job;
    if (signal->ends_job) {
        /* A second signal can cut the grace period to nothing, but can't make it longer. */
        bool sets_deadline = !job->ending || signal->grace_ms == 0;
        if (sets_deadline && !monitor->is_finished && !monitor->is_lingering)
            loop_timer_start(monitor->kill_timer, signal->grace_ms);
        job->ending = true;
    }
    signal_ranks(job, (int)signal->number);
    /* A stopped rank could not act on it. */
    if (signal->ends_job)
        signal_ranks(job, SIGCONT);
    if (signal->number == SIGKILL && monitor->is_lingering && !monitor->is_finished)
        kill_leftovers(monitor);
}

static bool leftovers_wait_for_reader(const struct rank_monitor *monitor)
{
    const struct job *job = monitor->job;
    if (job->ending || !output_relay_is_throttled(job->output))
        return false;
    size_t written = output_relay_own_total(job->output) - monitor->output_at_end;
    return written < (size_t)job->rank_count * MAX_LINGER_BYTES_PER_RANK;
}

static void on_kill_timer(void *arg)
{
    struct rank_monitor *monitor = arg;
    struct job *job = monitor->job;
    if (job->running) {
        /* They are reaped and reported as usual, and what they leave gets no more time. */
        signal_ranks(job, SIGKILL);
        loop_timer_start(monitor->kill_timer, KILL_RECHECK_MS);
    } else if (leftovers_wait_for_reader(monitor)) {
        loop_timer_start(monitor->kill_timer, LINGER_MS);
    } else {
        kill_leftovers(monitor);
        job->advance(job);
    }
}

static void send_new_statuses(struct job *job)
{
    Step__Ended ended = STEP__ENDED__INIT;
    ended.statuses = (uint32_t *)(void *)job->new_statuses.data;
    ended.n_statuses = job->new_statuses.size / sizeof(uint32_t);
    if (ended.n_statuses)
        overlay_send_up(job->overlay, STEP_MESSAGE(ENDED, ended, &ended));
    buffer_release(&job->new_statuses);
}

void rank_monitor_tick(struct rank_monitor *monitor)
{
    struct job *job = monitor->job;
    send_new_statuses(job);
    const struct rank *waiting = NULL;
    const struct rank *absent = NULL;
    for (uint32_t i = 0; i < job->rank_count; i++) {
        const struct rank *rank = &job->ranks[i];
        if (!waiting && rank->initialized && !rank->finalized && !rank->ended)
            waiting = rank;
        if (!absent && rank->ended && !rank->initialized)
            absent = rank;
    }
    if (!waiting || !absent || job->ending)
        monitor->stranded_since_ms = 0;
    else if (!monitor->stranded_since_ms)
        monitor->stranded_since_ms = io_now_ms();
    else if (io_now_ms() - monitor->stranded_since_ms >= STRANDED_TIMEOUT_MS)
        first_error_report(job, 1,
                           "rank %u on %s ended without calling MPI_Init, which rank %u has called",
                           absent->number, job->host, waiting->number);
}

struct rank_monitor *rank_monitor_create(struct job *job)
{
    struct rank_monitor *monitor = xcalloc(1, sizeof *monitor);
    monitor->job = job;
    monitor->kill_timer = loop_timer_create(on_kill_timer, monitor);
    return monitor;
}

void rank_monitor_destroy(struct rank_monitor *monitor)
{
    loop_timer_destroy(monitor->kill_timer);
    free(monitor);
}
