#include "daemon/step/job/job.h"

#include <stdlib.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmi/pmi1_server.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/pmix_modex.h"
#include "daemon/step/ranks/claims.h"
#include "daemon/step/ranks/rank_env.h"
#include "daemon/step/ranks/rank_monitor.h"
#include "daemon/step/ranks/rank_start.h"
#include "daemon/step/stdio/output_relay.h"
#include "daemon/step/stdio/rank_stdio.h"
#include "proto/hosts/addresses.h"
#include "proto/step/validate.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

static void list_ranks(struct job *job)
{
    uint32_t count = job->node < job->layout.nodes ? job->spec->counts[job->node] : 0;
    job->ranks = xcalloc(count, sizeof *job->ranks);
    uint32_t app = 0;
    uint32_t app_end = job->spec->apps[0]->size;
    for (uint32_t number = 0; job->rank_count < count; number++) {
        if (number == app_end)
            app_end += job->spec->apps[++app]->size;
        if (job->layout.node_of[number] != job->node)
            continue;
        job->ranks[job->rank_count] =
            (struct rank){.job = job, .number = number, .local = job->rank_count, .app = app};
        job->rank_count++;
    }
}

static void count_across_nodes(struct job *job)
{
    for (uint32_t node = 0; node < job->layout.nodes; node++) {
        for (uint32_t local = 0; local < job->rank_count && local < job->spec->counts[node];
             local++) {
            job->ranks[local].cross_size++;
            job->ranks[local].cross_rank += node < job->node;
        }
    }
}

struct job *job_create(struct tree *tree, const struct arrival *arrival, const char *step_folder,
                       struct error *error)
{
    if (validate_job(arrival->message->job, tree->range, error) < 0)
        return NULL;
    struct job *job = xcalloc(1, sizeof *job);
    const Step__Message *kept = check_oom(
        frame_unpack(&step__message__descriptor, (const char *)arrival->frame + FRAME_HEADER_SIZE,
                     arrival->frame_size - FRAME_HEADER_SIZE, &job->arena, error));
    const Step__Job *spec = job->spec = kept->job;
    job->tree = tree;
    struct layout_order order = {spec->cyclic, spec->runs, spec->n_runs / 2};
    check_oom_status(
        layout_init(&job->layout, spec->counts, (uint32_t)spec->n_counts, order, spec->head_node));
    job->node = layout_node_of_tree_node(&job->layout, tree->range.first);
    job->host = job->node < job->layout.nodes ? spec->hosts[job->node] : "the head node";
    job->folder = xasprintf("%s/%s", step_folder, spec->name);
    list_ranks(job);
    count_across_nodes(job);
    if (*spec->root_addr)
        address_find_interface(spec->root_addr, job->interface);
    job->child_done = xcalloc(tree->child_count, sizeof *job->child_done);
    job->unstarted = tree->child_count;
    job->killer = alarm_create(ranks_on_alarm, job);
    job->blame = blame_create(job);
    job->environment = environment_create(job);
    job->relay = relay_create(job);
    job->exchange = exchange_create(job);
    job->pmi1 = pmi1_server_create(job);
    return job;
}

void job_destroy(struct job *job)
{
    if (!job)
        return;
    claims_release(job);
    pmix_host_end_job();
    pmi1_server_destroy(job->pmi1);
    exchange_destroy(job->exchange);
    input_destroy(job->input);
    relay_destroy(job->relay);
    environment_destroy(job->environment);
    blame_destroy(job->blame);
    alarm_destroy(job->killer);
    free(job->child_done);
    for (uint32_t i = 0; i < job->rank_count; i++)
        hwloc_bitmap_free(job->ranks[i].cpus);
    free(job->ranks);
    free(job->folder);
    layout_release(&job->layout);
    arena_release(&job->arena);
    free(job);
}

static void report_if_started(struct job *job)
{
    if (job->unstarted || job->failed || job->is_held)
        return;
    Step__Started started = STEP__STARTED__INIT;
    started.matched_scopes = environment_matched_scopes(job->environment);
    started.n_matched_scopes = job->spec->n_maps;
    tree_send_up(job->tree, STEP_MESSAGE(STARTED, started, &started));
}

static void release(struct job *job)
{
    job->is_held = false;
    if (job->rank_count && !job->failed && !job->ending)
        start_ranks(job);
    if (!job->ending)
        report_if_started(job);
    job_reap(job);
}

void job_start(struct job *job)
{
    for (uint32_t i = 0; i < job->tree->child_count; i++) {
        if (!job->tree->children[i].link) {
            blame_failure(job, EXIT_OWN_FAILURE, "lost %s as the job began",
                          job->tree->children[i].host);
            job_lose_child(job, i);
        }
    }
    if (job->rank_count && !job->failed)
        start_prepare(job);
    job->is_held = job->spec->holds;
    if (!job->is_held)
        release(job);
}

void job_check_done(struct job *job)
{
    job->tree->awaited = job->ending && !job->swept;
    if (job->done || !job->swept || !relay_is_empty(job->relay))
        return;
    for (uint32_t i = 0; i < job->tree->child_count; i++)
        if (!job->child_done[i])
            return;
    job->done = true;
    blame_close_roll(job->blame);
    Step__Done done = STEP__DONE__INIT;
    done.spent = job->spent;
    tree_send_up(job->tree, STEP_MESSAGE(DONE, done, &done));
}

void job_reap(struct job *job)
{
    if (job->is_held)
        return;
    ranks_reap(job);
    exchange_check_fences(job->exchange);
    job_check_done(job);
}

void job_tick(struct job *job)
{
    ranks_check_stranded(job);
    exchange_tick(job->exchange);
    pmix_modex_tick();
}

static void end_child(struct job *job, uint32_t child, bool spent)
{
    job->spent |= spent;
    job->child_done[child] = true;
    job->tree->children[child].awaited = false;
    blame_take_answer(job->blame, child);
    exchange_check_fences(job->exchange);
    job_check_done(job);
}

void job_lose_child(struct job *job, uint32_t child)
{
    job->failed = true;
    end_child(job, child, true);
}

static void take_signal(struct job *job, int from, const struct arrival *arrival)
{
    const Step__Signal *signal = arrival->message->signal;
    tree_pass_down(job->tree, arrival);
    if (signal->ends_job)
        blame_answer_aborts(job->blame);
    ranks_signal(job, signal);
    for (uint32_t i = 0; signal->ends_job && i < job->tree->child_count; i++)
        job->tree->children[i].awaited = !job->child_done[i];
    if (job->is_held && job->ending)
        release(job);
    job_check_done(job);
}

static void take_go(struct job *job, int from, const struct arrival *arrival)
{
    tree_pass_down(job->tree, arrival);
    if (job->is_held)
        release(job);
}

static void take_credit(struct job *job, int from, const struct arrival *arrival)
{
    relay_take_credit(job->relay, arrival->message->credit);
}

static void inject_release(struct job *job, int from, const struct arrival *arrival)
{
    exchange_release(job->exchange, arrival->message->release);
}

static void take_routed(struct job *job, int from, const struct arrival *arrival)
{
    exchange_route(job->exchange, arrival->message->routed);
}

static void take_started(struct job *job, int from, const struct arrival *arrival)
{
    environment_merge_scopes(job->environment, arrival->message->started);
    job->unstarted--;
    report_if_started(job);
}

static void take_output(struct job *job, int from, const struct arrival *arrival)
{
    relay_take_output(job->relay, (uint32_t)from, arrival);
}

static void take_fence(struct job *job, int from, const struct arrival *arrival)
{
    exchange_take_fence(job->exchange, (uint32_t)from, arrival->message->fence);
}

static void take_failure(struct job *job, int from, const struct arrival *arrival)
{
    blame_take_failure(job->blame, arrival->message->failure);
}

static void take_roll_call(struct job *job, int from, const struct arrival *arrival)
{
    blame_call_roll(job->blame);
}

static void take_roll_answer(struct job *job, int from, const struct arrival *arrival)
{
    blame_take_answer(job->blame, (uint32_t)from);
}

static void take_done(struct job *job, int from, const struct arrival *arrival)
{
    end_child(job, (uint32_t)from, arrival->message->done->spent);
}

static void pass_up(struct job *job, int from, const struct arrival *arrival)
{
    tree_send_up(job->tree, arrival->message);
}

void job_receive(struct job *job, int from, const struct arrival *arrival)
{
    static const struct {
        Step__Message__BodyCase kind;
        bool from_parent;
        void (*take)(struct job *job, int from, const struct arrival *arrival);
    } handlers[] = {
        {STEP__MESSAGE__BODY_OUTPUT, false, take_output},
        {STEP__MESSAGE__BODY_STARTED, false, take_started},
        {STEP__MESSAGE__BODY_FENCE, false, take_fence},
        {STEP__MESSAGE__BODY_FAILURE, false, take_failure},
        {STEP__MESSAGE__BODY_ROLL_ANSWER, false, take_roll_answer},
        {STEP__MESSAGE__BODY_DONE, false, take_done},
        {STEP__MESSAGE__BODY_INPUT_TAKEN, false, pass_up},
        {STEP__MESSAGE__BODY_PLACED, false, pass_up},
        {STEP__MESSAGE__BODY_SILENCE, false, pass_up},
        {STEP__MESSAGE__BODY_SUSPEND, false, pass_up},
        {STEP__MESSAGE__BODY_GO, true, take_go},
        {STEP__MESSAGE__BODY_ROUTED, false, take_routed},
        {STEP__MESSAGE__BODY_ROUTED, true, take_routed},
        {STEP__MESSAGE__BODY_CREDIT, true, take_credit},
        {STEP__MESSAGE__BODY_SIGNAL, true, take_signal},
        {STEP__MESSAGE__BODY_ROLL_CALL, true, take_roll_call},
        {STEP__MESSAGE__BODY_RELEASE, true, inject_release},
    };
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (handlers[i].kind == arrival->message->body_case &&
            handlers[i].from_parent == (from == ROUTE_UP))
            handlers[i].take(job, from, arrival);
}

static int compare_rank(const void *number, const void *rank)
{
    uint32_t wanted = *(const uint32_t *)number;
    uint32_t found = ((const struct rank *)rank)->number;
    return (wanted > found) - (wanted < found);
}

struct rank *job_find_rank(const struct job *job, uint32_t number)
{
    return bsearch(&number, job->ranks, job->rank_count, sizeof *job->ranks, compare_rank);
}

const char *job_host_of(const struct job *job, uint32_t rank)
{
    return job->spec->hosts[job->layout.node_of[rank]];
}
