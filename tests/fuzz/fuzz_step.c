/* A stream of messages to a step. What passes the checks is laid out, and its fences merged. */
#include <stdlib.h>

#include "proto/step/channel.h"
#include "proto/step/fence.h"
#include "proto/step/pmi1.h"
#include "proto/step/validate.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_HOSTS = 8 /* so that a run stays quick */
};

struct fuzzed_step {
    struct layout layout;
    struct fences fences;
    uint32_t source; /* contributions are made to come from each source in turn */
};

static void forget_job(struct fuzzed_step *step)
{
    fences_release(&step->fences);
    layout_release(&step->layout);
}

static void handle_overlay(struct fuzzed_step *step, const Step__Overlay *overlay)
{
    struct error error;
    if (validate_overlay(overlay, &error) < 0)
        return;
    forget_job(step);
    step->fences.tree = (struct subtree){overlay->first, (uint32_t)overlay->n_tree_nodes};
    step->fences.fanout = overlay->fanout;
}

static void handle_job(struct fuzzed_step *step, const Step__Job *job)
{
    struct error error;
    struct buffer mapping = {0};
    if (!step->fences.fanout || job->n_hosts > MAX_HOSTS)
        return;
    if (validate_job(job, step->fences.tree, &error) < 0)
        return;
    forget_job(step);
    struct layout_order order = {job->cyclic, job->runs, job->n_runs / 2};
    if (layout_init(&step->layout, job->counts, (uint32_t)job->n_counts, order, job->head_node) < 0)
        abort();
    if (layout_node_of_tree_node(&step->layout, step->fences.tree.first) > step->layout.nodes)
        abort();
    pmi1_process_mapping(&step->layout, &mapping);
    buffer_release(&mapping);
}

static void handle_fence(struct fuzzed_step *step, const Step__Fence *part)
{
    struct error error;
    if (!step->layout.size)
        return;
    uint32_t sources = subtree_children(step->fences.tree, step->fences.fanout) + 1;
    uint32_t source = step->source++ % sources;
    const struct fence *fence = fences_arrive(&step->fences, source, part, &error);
    if (fence && fence->missing > sources)
        abort();
    fence_destroy(fences_take(&step->fences, part));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzzed_step step = {.fences.layout = &step.layout};
    struct channel channel = {.fd = -1};
    struct arena arena = {0};
    struct channel_message received;
    struct error error;
    buffer_append(&channel.in, data, size);
    while (channel_next(&channel, &arena, &received, &error) > 0) {
        if (received.message->body_case == STEP__MESSAGE__BODY_OVERLAY)
            handle_overlay(&step, received.message->overlay);
        else if (received.message->body_case == STEP__MESSAGE__BODY_JOB)
            handle_job(&step, received.message->job);
        else if (received.message->body_case == STEP__MESSAGE__BODY_FENCE)
            handle_fence(&step, received.message->fence);
    }
    forget_job(&step);
    arena_release(&arena);
    channel_release(&channel);
    return 0;
}
