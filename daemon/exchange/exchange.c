/* A fence of several jobs is matched as a step matches one: a job's part belongs to the oldest
 * fence with the same tag that the job has not reached. The tag stands for all the participants. */
#include "daemon/exchange/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/exchange/names.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

struct known_job {
    struct arena arena;
    Step__Job *description;
    void *launch;
};

struct known_launch {
    struct known_launch *next;
    void *launch;
    char *job; /* the first that it told of */
};

struct joint_fence {
    struct joint_fence *next;
    struct arena arena;
    const Step__Fence *first;  /* the part that came first, which names the jobs */
    const Step__Fence **parts; /* one for each of those; NULL until it has come */
    size_t missing;
};

/* A request for a rank's data that its job has yet to answer. */
struct forwarded {
    struct forwarded *next;
    struct arena arena;
    const Step__Routed *request;
};

struct exchange {
    exchange_send_fn *send;
    struct names *names;
    struct table jobs; /* of struct known_job, by name */
    struct known_launch *launches;
    struct joint_fence *fences; /* oldest first */
    struct forwarded *forwarded;
};

static void send_to_job(struct exchange *exchange, const char *name, const Step__Message *message)
{
    const struct known_job *job = table_get(&exchange->jobs, name);
    if (job)
        exchange->send(job->launch, message);
}

static void send_answer(void *exchange, const Step__Routed *request, Step__Answer *answer)
{
    Step__Routed reply = step_reply(request, answer);
    send_to_job(exchange, reply.to_job, STEP_MESSAGE(ROUTED, routed, &reply));
}

static void send_not_found(struct exchange *exchange, const Step__Routed *request)
{
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = STEP__RESULT__NOT_FOUND;
    send_answer(exchange, request, &answer);
}

/* The asker's PMIx server must know the job before it can take any of its data. */
static void send_described(struct exchange *exchange, const Step__Routed *request,
                           struct known_job *job, Step__Answer answer)
{
    answer.jobs = &job->description;
    answer.n_jobs = 1;
    send_answer(exchange, request, &answer);
}

static void forward_request(struct exchange *exchange, const Step__Routed *request)
{
    struct known_job *job = table_get(&exchange->jobs, request->to_job);
    if (!job) {
        send_not_found(exchange, request);
    } else if (request->modex_of == STEP_WHOLE_JOB) {
        send_described(exchange, request, job, (Step__Answer)STEP__ANSWER__INIT);
    } else {
        struct forwarded *forwarded = xcalloc(1, sizeof *forwarded);
        forwarded->request = check_oom(frame_copy(&request->base, &forwarded->arena));
        forwarded->next = exchange->forwarded;
        exchange->forwarded = forwarded;
        exchange->send(job->launch, STEP_MESSAGE(ROUTED, routed, (Step__Routed *)request));
    }
}

static void drop_forwarded(struct forwarded **place)
{
    struct forwarded *forwarded = *place;
    *place = forwarded->next;
    arena_release(&forwarded->arena);
    free(forwarded);
}

static void forward_answer(struct exchange *exchange, struct known_job *job,
                           const Step__Routed *reply)
{
    for (struct forwarded **place = &exchange->forwarded; *place; place = &(*place)->next) {
        const Step__Routed *request = (*place)->request;
        if (request->id == reply->id && request->from == reply->to &&
            strcmp(request->from_job, reply->to_job) == 0) {
            send_described(exchange, request, job, *reply->answer);
            drop_forwarded(place);
            return;
        }
    }
}

static void handle_routed(struct exchange *exchange, struct known_job *job,
                          const Step__Routed *routed)
{
    switch (routed->body_case) {
    case STEP__ROUTED__BODY_PUBLISH:
    case STEP__ROUTED__BODY_LOOKUP:
    case STEP__ROUTED__BODY_UNPUBLISH:
        names_serve(exchange->names, routed);
        break;
    case STEP__ROUTED__BODY_MODEX_OF:
        forward_request(exchange, routed);
        break;
    case STEP__ROUTED__BODY_ANSWER:
        forward_answer(exchange, job, routed);
        break;
    default:
        send_not_found(exchange, routed);
        break;
    }
}

/* Answers every job that has arrived, and frees the fence. */
static void release_fence(struct exchange *exchange, struct joint_fence **place,
                          Step__Result result)
{
    struct joint_fence *fence = *place;
    size_t count = fence->first->n_jobs;
    struct buffer data = {0};
    Step__Answer outcome = STEP__ANSWER__INIT;
    outcome.result = result;
    outcome.jobs = xcalloc(count, sizeof(Step__Job *));
    for (size_t i = 0; i < count && result == STEP__RESULT__OK; i++) {
        const struct known_job *job = table_get(&exchange->jobs, fence->first->jobs[i]);
        outcome.jobs[outcome.n_jobs++] = job->description;
        check_oom_status(
            buffer_append(&data, fence->parts[i]->data.data, fence->parts[i]->data.len));
    }
    for (size_t i = 0; i < count; i++) {
        if (!fence->parts[i])
            continue;
        Step__Fence release = *fence->parts[i];
        release.data = BYTES(data.data, data.size);
        release.context = fence->first->context;
        release.outcome = &outcome;
        send_to_job(exchange, release.job, STEP_MESSAGE(RELEASE, release, &release));
    }
    free(outcome.jobs);
    buffer_release(&data);
    *place = fence->next;
    arena_release(&fence->arena);
    free(fence);
}

/* Returns the number of jobs if the fence doesn't name this one. */
static size_t index_of_job(const Step__Fence *fence, const char *job)
{
    size_t index = 0;
    while (index < fence->n_jobs && strcmp(fence->jobs[index], job) != 0)
        index++;
    return index;
}

static bool awaits_part(const struct joint_fence *fence, const Step__Fence *part)
{
    size_t index = index_of_job(fence->first, part->job);
    return strcmp(fence->first->tag, part->tag) == 0 && index < fence->first->n_jobs &&
           !fence->parts[index];
}

static bool knows_all_jobs(const struct exchange *exchange, const Step__Fence *part)
{
    for (size_t i = 0; i < part->n_jobs; i++)
        if (!table_get(&exchange->jobs, part->jobs[i]))
            return false;
    return true;
}

/* Ranks learn another job's name only through the exchange, so one that isn't here has ended, or
 * runs under other daemons. */
static void handle_fence(struct exchange *exchange, const Step__Fence *part)
{
    if (index_of_job(part, part->job) == part->n_jobs)
        return;
    struct joint_fence **place = &exchange->fences;
    while (*place && !awaits_part(*place, part))
        place = &(*place)->next;
    if (!*place)
        *place = xcalloc(1, sizeof **place);
    struct joint_fence *fence = *place;
    const Step__Fence *copy = check_oom(frame_copy(&part->base, &fence->arena));
    if (!fence->first) {
        size_t size = part->n_jobs * sizeof(Step__Fence *);
        fence->first = copy;
        fence->missing = part->n_jobs;
        fence->parts = memset(check_oom(arena_alloc(&fence->arena, size)), 0, size);
    }
    fence->parts[index_of_job(fence->first, part->job)] = copy;
    fence->missing--;
    if (!knows_all_jobs(exchange, fence->first))
        release_fence(exchange, place, STEP__RESULT__UNREACHABLE);
    else if (fence->missing == 0)
        release_fence(exchange, place, STEP__RESULT__OK);
}

static struct known_launch **find_launch(struct exchange *exchange, const void *launch)
{
    struct known_launch **place = &exchange->launches;
    while (*place && (*place)->launch != launch)
        place = &(*place)->next;
    return place;
}

static void add_job(struct exchange *exchange, void *launch, const Step__Job *description)
{
    if (table_get(&exchange->jobs, description->name))
        return;
    struct known_launch **place = find_launch(exchange, launch);
    if (!*place) {
        *place = xcalloc(1, sizeof **place);
        **place = (struct known_launch){.launch = launch, .job = xstrdup(description->name)};
    }
    struct known_job *job = xcalloc(1, sizeof *job);
    job->launch = launch;
    job->description = check_oom(frame_copy(&description->base, &job->arena));
    check_oom_status(table_put(&exchange->jobs, job->description->name, job));
}

static void end_job(struct exchange *exchange, struct known_job *job)
{
    const char *name = job->description->name;
    table_remove(&exchange->jobs, name);
    names_forget_job(exchange->names, name);
    for (struct joint_fence **place = &exchange->fences; *place;) {
        if (knows_all_jobs(exchange, (*place)->first))
            place = &(*place)->next;
        else
            release_fence(exchange, place, STEP__RESULT__UNREACHABLE);
    }
    for (struct forwarded **place = &exchange->forwarded; *place;) {
        if (strcmp((*place)->request->to_job, name) == 0) {
            send_not_found(exchange, (*place)->request);
            drop_forwarded(place);
        } else {
            place = &(*place)->next;
        }
    }
    arena_release(&job->arena);
    free(job);
}

static const char *sender_of(const Step__Message *message)
{
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_ROUTED:
        return message->routed->from_job;
    case STEP__MESSAGE__BODY_FENCE:
        return message->fence->job;
    case STEP__MESSAGE__BODY_JOB_OVER:
        return message->job_over;
    case STEP__MESSAGE__BODY_EVENT:
        return message->event->source ? message->event->source->job : "";
    default:
        return "";
    }
}

void exchange_handle(struct exchange *exchange, void *launch, const Step__Message *message)
{
    if (message->body_case == STEP__MESSAGE__BODY_JOB) {
        if (*message->job->name)
            add_job(exchange, launch, message->job);
        return;
    }
    struct known_job *job = table_get(&exchange->jobs, sender_of(message));
    if (!job || job->launch != launch)
        return;
    if (message->body_case == STEP__MESSAGE__BODY_ROUTED) {
        handle_routed(exchange, job, message->routed);
    } else if (message->body_case == STEP__MESSAGE__BODY_FENCE) {
        handle_fence(exchange, message->fence);
    } else if (message->body_case == STEP__MESSAGE__BODY_JOB_OVER) {
        end_job(exchange, job);
    } else {
        for (const struct known_launch *other = exchange->launches; other; other = other->next)
            if (other->launch != launch)
                exchange->send(other->launch, message);
    }
}

void exchange_leave(struct exchange *exchange, void *launch)
{
    struct known_launch **place = find_launch(exchange, launch);
    struct known_launch *known = *place;
    if (!known)
        return;
    *place = known->next;
    /* All its jobs are unknown before any is ended, so that none is sent news of another's end. */
    struct known_job **own = xcalloc(exchange->jobs.count, sizeof(struct known_job *));
    size_t count = 0;
    size_t cursor = 0;
    struct known_job *job;
    while ((job = table_next(&exchange->jobs, &cursor)))
        if (job->launch == launch)
            own[count++] = job;
    for (size_t i = 0; i < count; i++)
        table_remove(&exchange->jobs, own[i]->description->name);
    for (size_t i = 0; i < count; i++)
        end_job(exchange, own[i]);
    free(own);
    names_forget_launch(exchange->names, known->job);
    free(known->job);
    free(known);
}

struct exchange *exchange_create(exchange_send_fn *send)
{
    struct exchange *exchange = xcalloc(1, sizeof *exchange);
    exchange->send = send;
    exchange->names = names_create(send_answer, exchange);
    return exchange;
}

void exchange_destroy(struct exchange *exchange)
{
    names_destroy(exchange->names);
    table_release(&exchange->jobs);
    free(exchange);
}
