/* Steps don't name their own job in what they send, so that is filled in here. */
#include "client/cli/launch/router.h"

#include <string.h>

#include "client/cli/launch/daemons.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_NOTICES = 32
};

/* A job has no name until it has been described. */
static bool is_announced(const struct launch_job *job)
{
    return job->spec.name != NULL;
}

struct launch_job *router_find_job(const struct router *router, const char *name)
{
    struct launch_job *job = router->jobs;
    while (job && !text_equal(job->spec.name, name))
        job = job->next;
    return job;
}

void router_send_to_all(struct router *router, const Step__Message *message)
{
    for (struct launch_job *job = router->jobs; job; job = job->next)
        launch_job_send(job, message);
}

void router_answer(struct launch_job *job, const Step__Routed *request, Step__Answer *answer)
{
    Step__Routed reply = step_reply(request, answer);
    reply.to_job = "";
    launch_job_send(job, STEP_MESSAGE(ROUTED, routed, &reply));
}

void router_notify(struct router *router, const char *text)
{
    struct argv *shown = &router->notices;
    if (router->session->is_over || shown->count >= MAX_NOTICES ||
        (shown->count && text_is_one_of(text, (const char *const *)shown->words)))
        return;
    argv_add(shown, text);
    printer_add_message(router->printer, text);
}

Step__Answer router_list_jobs(const struct router *router, bool with_processes, struct arena *arena)
{
    size_t count = 0;
    for (const struct launch_job *job = router->jobs; job; job = job->next)
        count++;
    Step__Answer answer = STEP__ANSWER__INIT;
    Step__Job *summaries = check_oom(arena_alloc(arena, count * sizeof *summaries));
    answer.jobs = check_oom(arena_alloc(arena, count * sizeof(Step__Job *)));
    answer.processes = check_oom(arena_alloc(arena, count * sizeof(Step__Processes *)));
    answer.is_held = router->session->awaits_debugger;
    for (struct launch_job *job = router->jobs; job; job = job->next) {
        if (!is_announced(job))
            continue;
        summaries[answer.n_jobs] = launch_job_summary(job, arena);
        answer.jobs[answer.n_jobs] = &summaries[answer.n_jobs];
        answer.processes[answer.n_jobs++] = &job->processes;
    }
    answer.n_processes = with_processes ? answer.n_jobs : 0;
    return answer;
}

static void deliver_routed(struct router *router, Step__Routed *routed)
{
    struct launch_job *job = router_find_job(router, routed->to_job);
    if (!job)
        return;
    if (routed->body_case == STEP__ROUTED__BODY_MODEX_OF) {
        /* The root step answers for a rank that doesn't exist. */
        routed->to = 0;
        if (routed->modex_of < job->plan->size)
            routed->to = layout_tree_node_of_rank(launch_job_layout(job), routed->modex_of);
    }
    routed->to_job = "";
    launch_job_send(job, STEP_MESSAGE(ROUTED, routed, routed));
}

static void on_exchange_end(void *arg)
{
    struct router *router = arg;
    link_close(router->exchange);
    router->exchange = NULL;
    router->exchange_has_failed = true;
    session_fail(router->session, "lost the rankenvd that has the job's names and connections");
}

static void on_exchange_message(void *arg, const struct channel_message *received)
{
    struct router *router = arg;
    Step__Message *message = received->message;
    if (message->body_case == STEP__MESSAGE__BODY_ROUTED) {
        deliver_routed(router, message->routed);
    } else if (message->body_case == STEP__MESSAGE__BODY_EVENT) {
        router_send_to_all(router, message);
    } else if (message->body_case == STEP__MESSAGE__BODY_RELEASE) {
        struct launch_job *job = router_find_job(router, message->release->job);
        if (job)
            launch_job_send(job, message);
    }
}

static void tell_exchange_of(struct router *router, const struct launch_job *job)
{
    struct arena arena = {0};
    Step__Job summary = launch_job_summary(job, &arena);
    link_send(router->exchange, STEP_MESSAGE(JOB, job, &summary));
    arena_release(&arena);
}

/* Returns NULL after it has failed the launch. */
static struct link *reach_exchange(struct router *router)
{
    static const struct link_handler handler = {on_exchange_message, on_exchange_end};
    if (router->exchange || router->exchange_has_failed)
        return router->exchange;
    struct error error;
    struct channel channel = {.fd = daemons_open_exchange(&error)};
    if (channel.fd < 0) {
        router->exchange_has_failed = true;
        session_fail(router->session, error.text);
        return NULL;
    }
    router->exchange = link_open(router->uv, &channel, &handler, router);
    for (const struct launch_job *job = router->jobs; job; job = job->next)
        if (is_announced(job))
            tell_exchange_of(router, job);
    return router->exchange;
}

void router_add_job(struct router *router, struct launch_job *job)
{
    struct launch_job **end = &router->jobs;
    while (*end)
        end = &(*end)->next;
    *end = job;
}

void router_announce(struct router *router, const struct launch_job *job)
{
    if (router->exchange)
        tell_exchange_of(router, job);
}

static void tell_exchange_of_end(struct router *router, const struct launch_job *job)
{
    if (is_announced(job))
        link_send(router->exchange, STEP_MESSAGE(JOB_OVER, job_over, job->spec.name));
}

void router_remove_job(struct router *router, struct launch_job *job)
{
    struct launch_job **place = &router->jobs;
    while (*place && *place != job)
        place = &(*place)->next;
    if (!*place)
        return;
    *place = job->next;
    tell_exchange_of_end(router, job);
}

static void handle_routed(struct router *router, struct launch_job *job, Step__Message *message)
{
    Step__Routed *routed = message->routed;
    if (routed->body_case == STEP__ROUTED__BODY_LIST_JOBS) {
        struct arena arena = {0};
        Step__Answer answer = router_list_jobs(router, routed->list_jobs, &arena);
        router_answer(job, routed, &answer);
        arena_release(&arena);
        return;
    }
    routed->from_job = job->spec.name;
    link_send(reach_exchange(router), message);
}

static void spread_event(struct router *router, struct launch_job *job, Step__Event *event)
{
    const Step__Message *message = STEP_MESSAGE(EVENT, event, event);
    if (event->reach == STEP__EVENT__REACH__JOB)
        launch_job_send(job, message);
    else
        router_send_to_all(router, message);
    if (event->reach == STEP__EVENT__REACH__ALL)
        link_send(router->exchange, message);
}

void router_handle(struct router *router, struct launch_job *job, Step__Message *message)
{
    launch_job_note_processes(job, message);
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_ROUTED:
        handle_routed(router, job, message);
        break;
    case STEP__MESSAGE__BODY_FENCE:
        message->fence->job = job->spec.name;
        link_send(reach_exchange(router), message);
        break;
    case STEP__MESSAGE__BODY_EVENT:
        spread_event(router, job, message->event);
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        if (message->failure->death)
            spread_event(router, job, message->failure->death);
        break;
    case STEP__MESSAGE__BODY_NOTICE:
        router_notify(router, message->notice);
        break;
    case STEP__MESSAGE__BODY_DONE:
        /* The first job stays listed, since its plan has the launch's slots. */
        if (job == router->jobs && job->next && reach_exchange(router))
            tell_exchange_of_end(router, job);
        break;
    default:
        break;
    }
}

void router_release(struct router *router)
{
    link_close(router->exchange);
    router->exchange = NULL;
    argv_release(&router->notices);
}
