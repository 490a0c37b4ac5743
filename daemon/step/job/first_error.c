#include "daemon/step/job/first_error.h"

#include <stdlib.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/ranks/rank_monitor.h"
#include "proto/util/program.h"

enum {
    LOOK_AGAIN_MS = 10,
    MAX_LOOKS = 100,
};

enum roll {
    ROLL_NOT_CALLED,
    ROLL_CALLED,
    ROLL_CLOSED,
};

struct blame {
    struct job *job;
    bool is_final; /* a failure has been sent up that nothing replaces */
    int abort_status;
    struct error abort_text;
    struct buffer askers; /* of struct asker */

    enum roll roll;
    /* To look at our own ranks from the top of the loop: an abort may come while one is reaped. */
    struct alarm *look;
    unsigned looks;
    bool *answered; /* each child, then this step */
    uint32_t unanswered;
};

static bool is_root(const struct blame *blame)
{
    return blame->job->tree->range.first == 0;
}

static void send_up(struct blame *blame, Step__Failure *failure)
{
    tree_send_up(blame->job->tree, STEP_MESSAGE(FAILURE, failure, failure));
}

void blame_close_roll(struct blame *blame)
{
    bool was_called = blame->roll == ROLL_CALLED;
    blame->roll = ROLL_CLOSED;
    if (!was_called)
        return;
    if (!is_root(blame)) {
        tree_send_up(blame->job->tree, STEP_MESSAGE(ROLL_ANSWER, roll_answer, true));
    } else if (!blame->is_final) {
        Step__Failure kept = tree_failure(blame->job->tree, STEP__FAULT__FAULT_ABORT,
                                          blame->abort_status, blame->abort_text.text);
        blame->is_final = true;
        send_up(blame, &kept);
    }
}

void blame_take_answer(struct blame *blame, uint32_t child)
{
    if (blame->answered[child])
        return;
    blame->answered[child] = true;
    if (--blame->unanswered == 0)
        blame_close_roll(blame);
}

static void look_at_own_ranks(void *arg)
{
    struct blame *blame = arg;
    job_reap(blame->job);
    if (ranks_any_is_dying(blame->job) && ++blame->looks < MAX_LOOKS)
        alarm_set(blame->look, LOOK_AGAIN_MS);
    else
        blame_take_answer(blame, blame->job->tree->child_count);
}

void blame_call_roll(struct blame *blame)
{
    if (blame->roll != ROLL_NOT_CALLED)
        return;
    blame->roll = ROLL_CALLED;
    tree_send_down(blame->job->tree, STEP_MESSAGE(ROLL_CALL, roll_call, true));
    alarm_set(blame->look, 0);
}

void blame_take_failure(struct blame *blame, const Step__Failure *failure)
{
    bool is_first = !blame->job->failed;
    bool replaces_abort = !blame->is_final && failure->fault == STEP__FAULT__FAULT_DEATH;
    blame->job->failed = true;
    if (!is_first && !replaces_abort && !failure->lost)
        return;
    blame->is_final = failure->fault != STEP__FAULT__FAULT_ABORT;
    if (blame->is_final || !is_root(blame)) {
        send_up(blame, (Step__Failure *)failure);
        return;
    }
    blame->abort_status = (int)failure->status;
    error_set(&blame->abort_text, "%s", failure->text);
    blame_call_roll(blame);
}

static void take_own(struct job *job, Step__Fault fault, int status, struct error *error)
{
    Step__Failure failure = tree_failure(job->tree, fault, status, error->text);
    blame_take_failure(job->blame, &failure);
}

void blame_failure(struct job *job, int status, const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    take_own(job, STEP__FAULT__FAULT_OTHER, status, &error);
}

void blame_death(const struct rank *rank, int status, const char *format, ...)
{
    if (rank->aborted)
        return;
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    take_own(rank->job, STEP__FAULT__FAULT_DEATH, status, &error);
}

void blame_answer_aborts(struct blame *blame)
{
    const struct asker *askers = (const void *)blame->askers.data;
    for (size_t i = 0; i < blame->askers.size / sizeof *askers; i++)
        askers[i].answered(askers[i].arg, &(Step__Answer)STEP__ANSWER__INIT);
    buffer_release(&blame->askers);
}

void blame_abort(struct rank *rank, int code, const char *reason, const struct asker *asker)
{
    struct job *job = rank->job;
    struct error error;
    error_set(&error, "rank %u on %s aborted the job with code %d%s%.300s", rank->number, job->host,
              code, *reason ? ": " : "", reason);
    rank->aborted = true;
    /* A code such as 256 must not look like success. */
    take_own(job, STEP__FAULT__FAULT_ABORT, code && !(code & 0xff) ? 1 : code & 0xff, &error);
    if (asker)
        check_oom_status(buffer_append(&job->blame->askers, asker, sizeof *asker));
    if (job->ending)
        blame_answer_aborts(job->blame);
}

struct blame *blame_create(struct job *job)
{
    struct blame *blame = xcalloc(1, sizeof *blame);
    blame->job = job;
    blame->look = alarm_create(look_at_own_ranks, blame);
    blame->unanswered = job->tree->child_count + 1;
    blame->answered = xcalloc(blame->unanswered, sizeof *blame->answered);
    return blame;
}

void blame_destroy(struct blame *blame)
{
    alarm_destroy(blame->look);
    buffer_release(&blame->askers);
    free(blame->answered);
    free(blame);
}
