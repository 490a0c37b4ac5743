/* The status poll is `status_poll` down and `status_reply` up. A step answers once its children
 * have, and none of its own ranks is in the middle of dying. */
#include "daemon/step/job/first_error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "proto/util/program.h"

enum {
    /* A dying rank is waited for, but only for about a second. */
    RECHECK_MS = 10,
    MAX_CHECKS = 100,
};

enum poll_state {
    POLL_NOT_STARTED,
    POLL_RUNNING,
    POLL_ENDED,
};

struct abort_waiter {
    void (*acknowledge)(void *arg);
    void *arg;
};

struct first_error {
    struct job *job;
    bool is_final; /* a failure has been sent up that no death replaces */

    /* The abort that the root holds back. */
    int abort_status;
    struct error abort_text;
    struct buffer abort_waiters; /* of struct abort_waiter */

    enum poll_state poll_state;
    /* Our own ranks are checked from a timer, since an abort may come while one is being reaped. */
    struct loop_timer *check_timer;
    unsigned checks;
    bool *answered; /* for each child, and then for this step */
    uint32_t unanswered;
};

static void send_failure_up(struct first_error *first, const Step__Failure *failure)
{
    overlay_send_up(first->job->overlay, STEP_MESSAGE(FAILURE, failure, (Step__Failure *)failure));
}

void first_error_end_poll(struct first_error *first)
{
    struct overlay *overlay = first->job->overlay;
    bool was_running = first->poll_state == POLL_RUNNING;
    first->poll_state = POLL_ENDED;
    if (!was_running)
        return;
    if (!overlay_is_root(overlay)) {
        overlay_send_up(overlay, STEP_MESSAGE(STATUS_REPLY, status_reply, true));
        return;
    }
    if (first->is_final)
        return;
    Step__Failure held = overlay_make_failure(overlay, STEP__FAULT__FAULT_ABORT,
                                              first->abort_status, first->abort_text.text);
    first->is_final = true;
    send_failure_up(first, &held);
}

void first_error_handle_poll_answer(struct first_error *first, uint32_t child)
{
    if (first->answered[child])
        return;
    first->answered[child] = true;
    first->unanswered--;
    if (first->unanswered == 0)
        first_error_end_poll(first);
}

/* A dying process loses its /proc/PID/exe first, then its sockets, and only then can be reaped. */
static bool any_rank_is_dying(const struct job *job)
{
    for (uint32_t i = 0; i < job->rank_count; i++) {
        const struct rank *rank = &job->ranks[i];
        if (!rank->pid || rank->ended)
            continue;
        char path[32];
        char target;
        snprintf(path, sizeof path, "/proc/%d/exe", (int)rank->pid);
        if (readlink(path, &target, 1) < 0 && errno == ENOENT)
            return true;
    }
    return false;
}

static void check_own_ranks(void *arg)
{
    struct first_error *first = arg;
    struct job *job = first->job;
    job->advance(job);
    first->checks++;
    if (first->checks < MAX_CHECKS && any_rank_is_dying(job))
        loop_timer_start(first->check_timer, RECHECK_MS);
    else
        first_error_handle_poll_answer(first, job->overlay->child_count);
}

void first_error_start_poll(struct first_error *first)
{
    if (first->poll_state != POLL_NOT_STARTED)
        return;
    first->poll_state = POLL_RUNNING;
    overlay_send_down(first->job->overlay, STEP_MESSAGE(STATUS_POLL, status_poll, true));
    loop_timer_start(first->check_timer, 0);
}

void first_error_handle_failure(struct first_error *first, const Step__Failure *failure)
{
    bool is_first = !first->job->failed;
    bool replaces_abort = !first->is_final && failure->fault == STEP__FAULT__FAULT_DEATH;
    first->job->failed = true;
    if (!is_first && !replaces_abort && !failure->lost)
        return;
    first->is_final = failure->fault != STEP__FAULT__FAULT_ABORT;
    if (first->is_final || !overlay_is_root(first->job->overlay)) {
        send_failure_up(first, failure);
        return;
    }
    first->abort_status = (int)failure->status;
    error_set(&first->abort_text, "%s", failure->text);
    first_error_start_poll(first);
}

static void handle_own_failure(struct job *job, Step__Fault fault, int status,
                               const struct error *error)
{
    Step__Failure failure = overlay_make_failure(job->overlay, fault, status, error->text);
    first_error_handle_failure(job->first_error, &failure);
}

void first_error_report(struct job *job, int status, const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    handle_own_failure(job, STEP__FAULT__FAULT_OTHER, status, &error);
}

void first_error_report_death(const struct rank *rank, int status, const struct error *error)
{
    if (!rank->aborted)
        handle_own_failure(rank->job, STEP__FAULT__FAULT_DEATH, status, error);
}

void first_error_acknowledge_aborts(struct first_error *first)
{
    const struct abort_waiter *waiters = (const void *)first->abort_waiters.data;
    for (size_t i = 0; i < first->abort_waiters.size / sizeof *waiters; i++)
        waiters[i].acknowledge(waiters[i].arg);
    buffer_release(&first->abort_waiters);
}

/* An exit status has eight bits, and a code such as 256 must not look like success. */
static int status_of_abort(int code)
{
    int status = code & 0xff;
    return code != 0 && status == 0 ? 1 : status;
}

void first_error_report_abort(struct rank *rank, int code, const char *reason,
                              void (*acknowledge)(void *arg), void *arg)
{
    struct job *job = rank->job;
    struct error error;
    error_set(&error, "rank %u on %s aborted the job with code %d%s%.300s", rank->number, job->host,
              code, *reason ? ": " : "", reason);
    rank->aborted = true;
    handle_own_failure(job, STEP__FAULT__FAULT_ABORT, status_of_abort(code), &error);
    if (acknowledge) {
        struct abort_waiter waiter = {acknowledge, arg};
        check_oom_status(buffer_append(&job->first_error->abort_waiters, &waiter, sizeof waiter));
    }
    if (job->ending)
        first_error_acknowledge_aborts(job->first_error);
}

struct first_error *first_error_create(struct job *job)
{
    struct first_error *first = xcalloc(1, sizeof *first);
    first->job = job;
    first->check_timer = loop_timer_create(check_own_ranks, first);
    first->unanswered = job->overlay->child_count + 1;
    first->answered = xcalloc(first->unanswered, sizeof *first->answered);
    return first;
}

void first_error_destroy(struct first_error *first)
{
    loop_timer_destroy(first->check_timer);
    buffer_release(&first->abort_waiters);
    free(first->answered);
    free(first);
}
