/* No module calls this file. It looks for itself whether the job is done, after each event that may
 * have made it so. */
#include "daemon/step/driver.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <signal.h>
#include <string.h>

#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmi/pmi_server.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/claims.h"
#include "daemon/step/ranks/debugger.h"
#include "daemon/step/ranks/rank_env.h"
#include "daemon/step/ranks/rank_monitor.h"
#include "daemon/step/ranks/rank_start.h"
#include "daemon/step/stdio/output_relay.h"
#include "daemon/step/stdio/rank_stdio.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Returns "" unless the rank has left the folder that it started in, whose name may have links. */
static char *find_working_folder(const struct rank *rank, struct arena *arena)
{
    char link[sizeof "/proc/2147483647/cwd"];
    char now[PATH_MAX];
    char first[PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/cwd", (int)rank->pid);
    if (!realpath(link, now) || text_equal(now, realpath(job_app_of(rank)->folder, first)))
        return "";
    return check_oom(arena_strdup(arena, now));
}

static void send_spawn_to_head(struct job *job, const Step__Routed *routed)
{
    Step__Routed request = *routed;
    request.to_job = STEP_TO_HEAD;
    struct arena arena = {0};
    const struct rank *rank = job_find_rank(job, request.spawn->rank);
    if (rank) {
        rank_env_drop_inherited(job->env, rank, request.spawn, &arena);
        request.spawn->folder = find_working_folder(rank, &arena);
    }
    collectives_route(job->collectives, &request);
    arena_release(&arena);
}

static void deliver_to_rank(struct job *job, const Step__Routed *routed)
{
    switch (routed->body_case) {
    case STEP__ROUTED__BODY_INPUT:
        rank_stdio_write_input(job->stdio, routed->input);
        break;
    case STEP__ROUTED__BODY_RESIZE:
        rank_stdio_resize(job->stdio, routed->resize);
        break;
    case STEP__ROUTED__BODY_MODEX_OF:
        pmix_host_serve_modex(job, routed);
        break;
    case STEP__ROUTED__BODY_SPAWN:
        send_spawn_to_head(job, routed);
        break;
    default:
        break;
    }
}

struct job *driver_create_job(struct overlay *overlay, const struct channel_message *received,
                              const char *step_folder, struct error *error)
{
    struct job *job = job_create(overlay, received, step_folder, error);
    if (!job)
        return NULL;
    job->advance = driver_advance;
    job->first_error = first_error_create(job);
    job->output = output_relay_create(job);
    job->stdio = rank_stdio_create(job);
    job->collectives = collectives_create(job, deliver_to_rank);
    job->pmi = pmi_server_create(job);
    job->env = rank_env_create(job);
    job->monitor = rank_monitor_create(job);
    job->debugger = debugger_create(job);
    return job;
}

void driver_destroy_job(struct job *job)
{
    if (!job)
        return;
    claims_release(job);
    claims_release_node(job);
    pmix_host_end_job();
    debugger_destroy(job->debugger);
    rank_monitor_destroy(job->monitor);
    rank_env_destroy(job->env);
    pmi_server_destroy(job->pmi);
    collectives_destroy(job->collectives);
    rank_stdio_destroy(job->stdio);
    output_relay_destroy(job->output);
    first_error_destroy(job->first_error);
    job_destroy(job);
}

static void send_started_if_due(struct job *job)
{
    if (job->unstarted_children || job->failed || job->is_held)
        return;
    Step__Started started = STEP__STARTED__INIT;
    started.matched_scopes = rank_env_matched_scopes(job->env);
    started.n_matched_scopes = job->spec->n_maps;
    for (uint32_t i = 0; i < job->rank_count; i++) {
        uint32_t pair[] = {job->ranks[i].number, (uint32_t)job->ranks[i].pid};
        check_oom_status(buffer_append(&job->started_pids, pair, sizeof pair));
    }
    started.pids = (uint32_t *)(void *)job->started_pids.data;
    started.n_pids = job->started_pids.size / sizeof(uint32_t);
    overlay_send_up(job->overlay, STEP_MESSAGE(STARTED, started, &started));
}

static bool children_are_done(const struct job *job)
{
    for (uint32_t i = 0; i < job->overlay->child_count; i++)
        if (!job->child_done[i])
            return false;
    return true;
}

static void send_done_if_due(struct job *job)
{
    bool ranks_are_gone = rank_monitor_is_finished(job->monitor);
    job->overlay->awaits_own_ranks = job->ending && !ranks_are_gone;
    if (job->done || !ranks_are_gone)
        return;
    if (!output_relay_is_empty(job->output) || !children_are_done(job))
        return;
    job->done = true;
    first_error_end_poll(job->first_error);
    Step__Done done = STEP__DONE__INIT;
    done.must_restart = job->spent;
    overlay_send_up(job->overlay, STEP_MESSAGE(DONE, done, &done));
}

void driver_advance(struct job *job)
{
    /* A held job has no rank running either, but it is not over. */
    if (job->is_held)
        return;
    rank_monitor_reap(job->monitor);
    collectives_check_fences(job->collectives);
    send_done_if_due(job);
}

/* Starts the ranks, unless the job has already failed or is ending. */
static void release_hold(struct job *job)
{
    job->is_held = false;
    if (!job->ending) {
        if (job->rank_count && !job->failed)
            rank_start_all(job);
        if (job->running && job->spec->stops_at_exec)
            debugger_start_watching(job->debugger);
        send_started_if_due(job);
    }
    driver_advance(job);
}

static void handle_child_done(struct job *job, uint32_t child, bool is_spent)
{
    if (is_spent)
        job->spent = true;
    job->child_done[child] = true;
    job->overlay->children[child].is_awaited = false;
    first_error_handle_poll_answer(job->first_error, child);
    collectives_check_fences(job->collectives);
    send_done_if_due(job);
}

void driver_handle_lost_child(struct job *job, uint32_t child)
{
    job->failed = true;
    handle_child_done(job, child, true);
}

void driver_start_job(struct job *job)
{
    for (uint32_t i = 0; i < job->overlay->child_count; i++) {
        const struct overlay_child *child = &job->overlay->children[i];
        if (child->peer)
            continue;
        first_error_report(job, EXIT_OWN_FAILURE, "lost %s as the job began", child->host);
        driver_handle_lost_child(job, i);
    }
    if (job->rank_count && !job->failed)
        rank_start_prepare(job);
    job->is_held = job->spec->starts_held;
    if (!job->is_held)
        release_hold(job);
}

void driver_tick(struct job *job)
{
    rank_monitor_tick(job->monitor);
    collectives_tick(job->collectives);
    pmix_host_tick();
}

static void handle_signal(struct job *job, const Step__Signal *signal)
{
    if (signal->ends_job) {
        first_error_acknowledge_aborts(job->first_error);
        for (uint32_t i = 0; i < job->overlay->child_count; i++)
            job->overlay->children[i].is_awaited = !job->child_done[i];
    }
    if (signal->ends_job || signal->number == SIGCONT)
        debugger_stop_watching(job->debugger);
    rank_monitor_signal(job->monitor, signal);
    if (job->is_held && job->ending)
        release_hold(job);
    send_done_if_due(job);
}

/* libpmix has given a rank's own event to the other ranks of its node already. */
static void handle_event(struct job *job, const Step__Event *event)
{
    if (!event->source || !job->running)
        return;
    bool is_from_here =
        strcmp(event->source->job, job->spec->name) == 0 && job_find_rank(job, event->source->rank);
    if (event->is_death || !is_from_here)
        pmix_host_deliver_event(event);
}

static void handle_child_failure(struct job *job, Step__Failure *failure)
{
    if (!failure->death || !failure->death->source) {
        first_error_handle_failure(job->first_error, failure);
        return;
    }
    overlay_send_up(job->overlay, STEP_MESSAGE(FAILURE, failure, failure));
    collectives_excuse(job->collectives, failure->death->source->rank);
}

static void handle_parent_message(struct job *job, const struct channel_message *received)
{
    Step__Message *message = received->message;
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_GO:
        overlay_pass_down(job->overlay, received);
        if (job->is_held)
            release_hold(job);
        break;
    case STEP__MESSAGE__BODY_SIGNAL:
        overlay_pass_down(job->overlay, received);
        handle_signal(job, message->signal);
        break;
    case STEP__MESSAGE__BODY_CREDIT:
        output_relay_handle_credit(job->output, message->credit);
        send_done_if_due(job);
        break;
    case STEP__MESSAGE__BODY_RELEASE:
        collectives_handle_release(job->collectives, message->release);
        break;
    case STEP__MESSAGE__BODY_ROUTED:
        collectives_route(job->collectives, message->routed);
        break;
    case STEP__MESSAGE__BODY_EVENT:
        overlay_pass_down(job->overlay, received);
        handle_event(job, message->event);
        break;
    case STEP__MESSAGE__BODY_STATUS_POLL:
        first_error_start_poll(job->first_error);
        break;
    default:
        break;
    }
}

static void handle_child_message(struct job *job, uint32_t child,
                                 const struct channel_message *received)
{
    Step__Message *message = received->message;
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_STARTED:
        rank_env_merge_scopes(job->env, message->started);
        check_oom_status(buffer_append(&job->started_pids, message->started->pids,
                                       message->started->n_pids * sizeof(uint32_t)));
        job->unstarted_children--;
        send_started_if_due(job);
        break;
    case STEP__MESSAGE__BODY_OUTPUT:
        output_relay_handle_output(job->output, child, received);
        break;
    case STEP__MESSAGE__BODY_FENCE:
        collectives_handle_fence(job->collectives, child, message->fence);
        break;
    case STEP__MESSAGE__BODY_ROUTED:
        collectives_route(job->collectives, message->routed);
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        handle_child_failure(job, message->failure);
        break;
    case STEP__MESSAGE__BODY_STATUS_REPLY:
        first_error_handle_poll_answer(job->first_error, child);
        break;
    case STEP__MESSAGE__BODY_DONE:
        handle_child_done(job, child, message->done->must_restart);
        break;
    case STEP__MESSAGE__BODY_INPUT_TAKEN:
    case STEP__MESSAGE__BODY_PLACED:
    case STEP__MESSAGE__BODY_EXAMINED:
    case STEP__MESSAGE__BODY_SILENCE:
    case STEP__MESSAGE__BODY_SUSPEND:
    case STEP__MESSAGE__BODY_ENDED:
    case STEP__MESSAGE__BODY_NOTICE:
    case STEP__MESSAGE__BODY_ATTACHED:
    case STEP__MESSAGE__BODY_EVENT:
        overlay_send_up(job->overlay, message);
        break;
    default:
        break;
    }
}

void driver_handle_message(struct job *job, int from, const struct channel_message *received)
{
    if (from == ROUTE_UP)
        handle_parent_message(job, received);
    else
        handle_child_message(job, (uint32_t)from, received);
}
