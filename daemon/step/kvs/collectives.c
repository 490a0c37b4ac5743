#include "daemon/step/kvs/collectives.h"

#include <stdlib.h>

#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/kvs.h"
#include "daemon/step/pmix_modex.h"
#include "daemon/step/stdio/rank_stdio.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

/* Its id is its place in the list, from 1. */
struct question {
    struct asker asker; /* `answered` is NULL once it has been called */
    int64_t deadline;
    uint32_t next_free;
    bool open;
};

struct exchange {
    struct job *job;
    struct fences fences;
    struct names *names; /* at the root */
    struct buffer questions;
    uint32_t first_free;
};

struct exchange *exchange_create(struct job *job)
{
    struct exchange *exchange = xcalloc(1, sizeof *exchange);
    exchange->job = job;
    exchange->fences = (struct fences){
        .layout = &job->layout, .tree = job->tree->range, .fanout = job->tree->fanout};
    exchange->names = names_create(exchange);
    return exchange;
}

void exchange_destroy(struct exchange *exchange)
{
    fences_release(&exchange->fences);
    names_destroy(exchange->names);
    buffer_release(&exchange->questions);
    free(exchange);
}

static struct question *find_question(const struct exchange *exchange, uint32_t id)
{
    if (id == 0 || id > exchange->questions.size / sizeof(struct question))
        return NULL;
    return (struct question *)(void *)exchange->questions.data + (id - 1);
}

static uint32_t open_question(struct exchange *exchange, struct asker asker)
{
    uint32_t id = exchange->first_free;
    struct question *question = find_question(exchange, id);
    if (question) {
        exchange->first_free = question->next_free;
    } else {
        question = check_oom(buffer_extend(&exchange->questions, sizeof *question));
        id = (uint32_t)(exchange->questions.size / sizeof *question);
    }
    int64_t deadline = asker.timeout_s ? io_now_ms() + (int64_t)asker.timeout_s * 1000 : INT64_MAX;
    *question = (struct question){.asker = asker, .deadline = deadline, .open = true};
    return id;
}

static void tell_asker(struct question *question, const Step__Answer *answer)
{
    struct asker asker = question->asker;
    question->asker.answered = NULL;
    if (asker.answered)
        asker.answered(asker.arg, answer);
}

static void close_question(struct exchange *exchange, uint32_t id, const Step__Answer *answer)
{
    struct question *question = find_question(exchange, id);
    if (!question || !question->open)
        return;
    question->open = false;
    question->next_free = exchange->first_free;
    exchange->first_free = id;
    tell_asker(question, answer);
}

/* A question that has timed out keeps its id, so that a late answer can't be taken for another's.
 */
void exchange_tick(struct exchange *exchange)
{
    Step__Answer late = STEP__ANSWER__INIT;
    late.result = STEP__RESULT__TIMED_OUT;
    int64_t now = io_now_ms();
    struct question *question;
    for (uint32_t id = 1; (question = find_question(exchange, id)); id++)
        if (question->deadline <= now)
            tell_asker(question, &late);
}

static void pass_release(struct exchange *exchange, const struct fence *fence, Step__Fence *release)
{
    const struct tree *tree = exchange->job->tree;
    if (tree->child_count) {
        struct packet *packet = check_oom(packet_pack(STEP_MESSAGE(RELEASE, release, release)));
        for (uint32_t child = 0; child < tree->child_count; child++)
            if (fence->sources[child].takes_part)
                link_send_packet(tree->children[child].link, packet);
        packet_release(packet);
    }
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.data = release->data;
    close_question(exchange, fence->request, &answer);
}

void exchange_release(struct exchange *exchange, Step__Fence *release)
{
    struct fence *fence = fences_take(&exchange->fences, release);
    if (fence)
        pass_release(exchange, fence, release);
    fence_destroy(fence);
}

static void arrive(struct exchange *exchange, uint32_t source, const Step__Fence *part,
                   uint32_t request)
{
    struct error error;
    struct tree *tree = exchange->job->tree;
    struct fence *fence = fences_arrive(&exchange->fences, source, part, &error);
    if (!fence) {
        blame_failure(exchange->job, EXIT_OWN_FAILURE, "%s: %s", exchange->job->host, error.text);
        return;
    }
    if (request)
        fence->request = request;
    Step__Fence whole = fence_contribution(fence);
    if (fence->missing) {
        exchange_check_fences(exchange);
    } else if (tree->range.first == 0) {
        exchange_release(exchange, &whole);
    } else {
        tree_send_up(tree, STEP_MESSAGE(FENCE, fence, &whole));
        buffer_release(&fence->data);
    }
}

void exchange_take_fence(struct exchange *exchange, uint32_t child, const Step__Fence *part)
{
    arrive(exchange, child, part, 0);
}

void exchange_fence(struct exchange *exchange, const Step__Fence *part, struct asker asker)
{
    arrive(exchange, exchange->job->tree->child_count, part, open_question(exchange, asker));
}

void exchange_check_fences(struct exchange *exchange)
{
    struct job *job = exchange->job;
    uint32_t own = job->tree->child_count;
    for (uint32_t source = 0; exchange->fences.open && !job->ending && source <= own; source++) {
        bool has_ended = source == own ? job->running == 0 : job->child_done[source];
        int64_t rank = has_ended ? fences_awaited_rank(&exchange->fences, source) : -1;
        if (rank >= 0)
            blame_failure(
                job, 1,
                "rank %u on %s has ended, but other ranks wait for it; did it call MPI_Init?",
                (uint32_t)rank, job_host_of(job, (uint32_t)rank));
    }
}

static void deliver(struct exchange *exchange, const Step__Routed *routed)
{
    switch (routed->body_case) {
    case STEP__ROUTED__BODY_INPUT:
        input_add(exchange->job->input, routed->input);
        break;
    case STEP__ROUTED__BODY_RESIZE:
        input_resize(exchange->job->input, routed->resize);
        break;
    case STEP__ROUTED__BODY_MODEX_OF:
        pmix_modex_serve(exchange->job, routed);
        break;
    case STEP__ROUTED__BODY_ANSWER:
        close_question(exchange, routed->id, routed->answer);
        break;
    default:
        names_serve(exchange->names, routed);
    }
}

void exchange_route(struct exchange *exchange, Step__Routed *routed)
{
    const struct tree *tree = exchange->job->tree;
    int way = subtree_route(tree->range, tree->fanout, routed->to);
    if (way == ROUTE_HERE)
        deliver(exchange, routed);
    else
        link_send(tree_link(tree, way), STEP_MESSAGE(ROUTED, routed, routed));
}

void exchange_ask(struct exchange *exchange, Step__Routed *question, struct asker asker)
{
    const struct job *job = exchange->job;
    question->to = question->body_case == STEP__ROUTED__BODY_MODEX_OF
                       ? layout_tree_node_of_rank(&job->layout, question->modex_of)
                       : 0;
    question->from = job->tree->range.first;
    question->id = open_question(exchange, asker);
    exchange_route(exchange, question);
}

void exchange_answer(struct exchange *exchange, uint32_t tree_node, uint32_t id,
                     Step__Answer *answer)
{
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.to = tree_node;
    routed.id = id;
    routed.body_case = STEP__ROUTED__BODY_ANSWER;
    routed.answer = answer;
    exchange_route(exchange, &routed);
}
