/* proto/step/fence.c does the merging. This file does the sending, and remembers who waits for
 * which answer. */
#include "daemon/step/kvs/collectives.h"

#include <stdlib.h>

#include "daemon/step/job/first_error.h"
#include "proto/step/fence.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

enum {
    NO_REQUEST = 0
};

/* A request's id is its slot's place in the list, counted from 1. A request that has timed out
 * keeps its slot, so that its late answer can't be taken for another's. */
struct request_slot {
    struct collectives_callback callback; /* `on_answer` is NULL once it has been called */
    int64_t deadline_ms;
    bool in_use;
    uint32_t next_free;
};

struct collectives {
    struct job *job;
    void (*deliver)(struct job *job, const Step__Routed *routed);
    struct fences fences;
    uint32_t fence_count; /* at the root: how many have been whole */
    struct buffer slots;  /* of struct request_slot */
    uint32_t first_free;
};

struct collectives *collectives_create(struct job *job,
                                       void (*deliver)(struct job *job, const Step__Routed *routed))
{
    struct collectives *collectives = xcalloc(1, sizeof *collectives);
    collectives->job = job;
    collectives->deliver = deliver;
    collectives->fences = (struct fences){
        .layout = &job->layout, .tree = job->overlay->range, .fanout = job->overlay->fanout};
    return collectives;
}

void collectives_destroy(struct collectives *collectives)
{
    fences_release(&collectives->fences);
    buffer_release(&collectives->slots);
    free(collectives);
}

static uint32_t count_slots(const struct collectives *collectives)
{
    return (uint32_t)(collectives->slots.size / sizeof(struct request_slot));
}

static struct request_slot *slot_of(const struct collectives *collectives, uint32_t id)
{
    return (struct request_slot *)(void *)collectives->slots.data + (id - 1);
}

/* Returns the new request's id. */
static uint32_t open_request(struct collectives *collectives, struct collectives_callback callback)
{
    uint32_t id = collectives->first_free;
    if (id != NO_REQUEST) {
        collectives->first_free = slot_of(collectives, id)->next_free;
    } else {
        check_oom(buffer_extend(&collectives->slots, sizeof(struct request_slot)));
        id = count_slots(collectives);
    }
    struct request_slot *slot = slot_of(collectives, id);
    *slot = (struct request_slot){.callback = callback, .deadline_ms = INT64_MAX, .in_use = true};
    if (callback.timeout_s)
        slot->deadline_ms = io_now_ms() + (int64_t)callback.timeout_s * 1000;
    return id;
}

static void call_back_once(struct request_slot *slot, const Step__Answer *answer)
{
    struct collectives_callback callback = slot->callback;
    slot->callback.on_answer = NULL;
    if (callback.on_answer)
        callback.on_answer(callback.arg, answer);
}

static void close_request(struct collectives *collectives, uint32_t id, const Step__Answer *answer)
{
    if (id == NO_REQUEST || id > count_slots(collectives))
        return;
    struct request_slot *slot = slot_of(collectives, id);
    if (!slot->in_use)
        return;
    slot->in_use = false;
    slot->next_free = collectives->first_free;
    collectives->first_free = id;
    call_back_once(slot, answer);
}

void collectives_tick(struct collectives *collectives)
{
    Step__Answer timed_out = STEP__ANSWER__INIT;
    timed_out.result = STEP__RESULT__TIMED_OUT;
    int64_t now_ms = io_now_ms();
    for (uint32_t id = 1; id <= count_slots(collectives); id++) {
        struct request_slot *slot = slot_of(collectives, id);
        if (slot->deadline_ms <= now_ms)
            call_back_once(slot, &timed_out);
    }
}

static void release_children(const struct overlay *overlay, const struct fence *fence,
                             Step__Fence *release)
{
    if (!overlay->child_count)
        return;
    struct packet *packet = check_oom(packet_pack(STEP_MESSAGE(RELEASE, release, release)));
    for (uint32_t child = 0; child < overlay->child_count; child++)
        if (fence->sources[child].takes_part)
            peer_send_packet(overlay->children[child].peer, packet);
    packet_release(packet);
}

void collectives_handle_release(struct collectives *collectives, Step__Fence *release)
{
    struct fence *fence = fences_take(&collectives->fences, release);
    if (!fence)
        return;
    release_children(collectives->job->overlay, fence, release);
    Step__Answer answer = STEP__ANSWER__INIT;
    if (release->outcome)
        answer = *release->outcome;
    answer.data = release->data;
    answer.context = release->context;
    close_request(collectives, fence->request, &answer);
    fence_destroy(fence);
}

/* The fence is whole here. At the root that may release it, and so free it. */
static void pass_fence_on(struct collectives *collectives, struct fence *fence)
{
    struct job *job = collectives->job;
    Step__Fence merged = fence_contribution(fence);
    bool is_root = overlay_is_root(job->overlay);
    fence->is_passed_on = true;
    /* Open MPI tells communicators apart by this, also those of two jobs. */
    if (is_root)
        merged.context = table_hash(job->spec->name) >> 33 << 32 | ++collectives->fence_count;
    if (is_root && !merged.n_jobs) {
        collectives_handle_release(collectives, &merged);
        return;
    }
    overlay_send_up(job->overlay, STEP_MESSAGE(FENCE, fence, &merged));
    buffer_release(&fence->data);
}

void collectives_excuse(struct collectives *collectives, uint32_t rank)
{
    check_oom_status(fences_excuse(&collectives->fences, rank));
    for (struct fence *fence = collectives->fences.open; fence;) {
        if (fence->missing || fence->is_passed_on) {
            fence = fence->next;
            continue;
        }
        pass_fence_on(collectives, fence);
        fence = collectives->fences.open;
    }
}

/* `source` is a child's index, or the number of children for this node's own ranks. Only those have
 * a `request`. */
static void add_to_fence(struct collectives *collectives, uint32_t source, const Step__Fence *part,
                         uint32_t request)
{
    struct job *job = collectives->job;
    struct error error;
    if (fences_is_excused(&collectives->fences, source, part))
        return;
    struct fence *fence = fences_arrive(&collectives->fences, source, part, &error);
    if (!fence) {
        first_error_report(job, EXIT_OWN_FAILURE, "%s: %s", job->host, error.text);
        return;
    }
    if (request != NO_REQUEST)
        fence->request = request;
    if (fence->missing)
        collectives_check_fences(collectives);
    else
        pass_fence_on(collectives, fence);
}

void collectives_handle_fence(struct collectives *collectives, uint32_t child,
                              const Step__Fence *part)
{
    add_to_fence(collectives, child, part, NO_REQUEST);
}

void collectives_fence(struct collectives *collectives, const Step__Fence *part,
                       struct collectives_callback callback)
{
    uint32_t request = open_request(collectives, callback);
    add_to_fence(collectives, collectives->job->overlay->child_count, part, request);
}

void collectives_check_fences(struct collectives *collectives)
{
    struct job *job = collectives->job;
    if (!collectives->fences.open || job->ending)
        return;
    uint32_t own = job->overlay->child_count;
    for (uint32_t source = 0; source <= own; source++) {
        bool has_ended = source == own ? job->running == 0 : job->child_done[source];
        if (!has_ended)
            continue;
        int64_t rank = fences_awaited_rank(&collectives->fences, source);
        if (rank < 0)
            continue;
        first_error_report(
            job, 1, "rank %u on %s has ended, but other ranks wait for it; did it call MPI_Init?",
            (uint32_t)rank, job_host_of_rank(job, (uint32_t)rank));
    }
}

static void deliver_here(struct collectives *collectives, const Step__Routed *routed)
{
    if (routed->body_case == STEP__ROUTED__BODY_ANSWER)
        close_request(collectives, routed->id, routed->answer);
    else
        collectives->deliver(collectives->job, routed);
}

void collectives_route(struct collectives *collectives, Step__Routed *routed)
{
    struct overlay *overlay = collectives->job->overlay;
    int next_hop =
        *routed->to_job ? ROUTE_UP : subtree_route(overlay->range, overlay->fanout, routed->to);
    if (next_hop == ROUTE_HERE)
        deliver_here(collectives, routed);
    else
        overlay_send(overlay, next_hop, STEP_MESSAGE(ROUTED, routed, routed));
}

void collectives_request(struct collectives *collectives, Step__Routed *request,
                         struct collectives_callback callback)
{
    const struct job *job = collectives->job;
    request->from = job->overlay->range.first;
    if (request->body_case == STEP__ROUTED__BODY_SPAWN)
        request->to = request->from;
    else if (request->body_case != STEP__ROUTED__BODY_MODEX_OF)
        request->to_job = STEP_TO_HEAD;
    else if (!*request->to_job)
        request->to = layout_tree_node_of_rank(&job->layout, request->modex_of);
    request->id = open_request(collectives, callback);
    collectives_route(collectives, request);
}

void collectives_answer(struct collectives *collectives, const Step__Routed *request,
                        Step__Answer *answer)
{
    Step__Routed reply = step_reply(request, answer);
    collectives_route(collectives, &reply);
}
