/* A fence has no id. Ranks enter the fences of one set of ranks in the same order, so a
 * contribution belongs to the oldest such fence that its source has not yet reached. */
#include "proto/step/fence.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DATA = STEP_MAX_BYTES - 96 * 1024 * 1024 /* the rest is for the list of ranks */
};

/* Returns -1 for a rank outside the subtree. */
static int64_t source_of(const struct fences *fences, uint32_t rank)
{
    int route =
        subtree_route(fences->tree, fences->fanout, layout_tree_node_of_rank(fences->layout, rank));
    if (route == ROUTE_HERE)
        return subtree_children(fences->tree, fences->fanout);
    return route == ROUTE_UP ? -1 : route;
}

static void expect_source(struct fence *fence, int64_t source)
{
    if (source >= 0 && !fence->sources[source].takes_part) {
        fence->sources[source].takes_part = true;
        fence->missing++;
    }
}

static void expect_all_sources(const struct fences *fences, struct fence *fence, uint32_t children)
{
    for (uint32_t child = 0; child < children; child++)
        expect_source(fence, child);
    if (layout_node_of_tree_node(fences->layout, fences->tree.first) < fences->layout->nodes)
        expect_source(fence, children);
}

static struct fence *create_fence(const struct fences *fences, const Step__Fence *part)
{
    uint32_t children = subtree_children(fences->tree, fences->fanout);
    struct fence *fence = calloc(1, sizeof *fence + (children + 1) * sizeof *fence->sources);
    if (!fence)
        return NULL;
    fence->ranks = calloc(part->n_ranks + 1, sizeof *fence->ranks);
    if (!fence->ranks) {
        free(fence);
        return NULL;
    }
    fence->pmi1 = part->pmi1;
    fence->rank_count = part->n_ranks;
    fence->data.cap = MAX_DATA;
    for (size_t i = 0; i < part->n_ranks; i++) {
        fence->ranks[i] = part->ranks[i];
        expect_source(fence, source_of(fences, part->ranks[i]));
    }
    if (part->n_ranks == 0)
        expect_all_sources(fences, fence, children);
    return fence;
}

static bool has_same_ranks(const struct fence *fence, const Step__Fence *other)
{
    if (fence->pmi1 != (bool)other->pmi1 || fence->rank_count != other->n_ranks)
        return false;
    return other->n_ranks == 0 ||
           memcmp(fence->ranks, other->ranks, other->n_ranks * sizeof *other->ranks) == 0;
}

static struct fence *refuse_fence(struct error *error, const char *cause)
{
    error_set(error, "a fence %s", cause);
    return NULL;
}

struct fence *fences_arrive(struct fences *fences, uint32_t source, const Step__Fence *part,
                            struct error *error)
{
    for (size_t i = 0; i < part->n_ranks; i++)
        if (part->ranks[i] >= fences->layout->size)
            return refuse_fence(error, "names a rank that the job doesn't have");

    struct fence **place = &fences->open;
    while (*place && (!has_same_ranks(*place, part) || (*place)->sources[source].arrived))
        place = &(*place)->next;
    if (!*place)
        *place = create_fence(fences, part);
    if (!*place)
        return refuse_fence(error, "ran out of memory");

    struct fence *fence = *place;
    if (!fence->sources[source].takes_part)
        return refuse_fence(error, "was joined by a rank that it doesn't name");
    if (part->data.len && buffer_append(&fence->data, part->data.data, part->data.len) < 0)
        return refuse_fence(error, "holds over 416 MiB; have the MPI library fetch data on demand");
    fence->sources[source].arrived = true;
    fence->missing--;
    return fence;
}

Step__Fence fence_contribution(const struct fence *fence)
{
    Step__Fence whole = STEP__FENCE__INIT;
    whole.pmi1 = fence->pmi1;
    whole.ranks = fence->ranks;
    whole.n_ranks = fence->rank_count;
    whole.data = BYTES(fence->data.data, fence->data.size);
    return whole;
}

struct fence *fences_take(struct fences *fences, const Step__Fence *release)
{
    for (struct fence **place = &fences->open; *place; place = &(*place)->next) {
        struct fence *fence = *place;
        if (fence->missing == 0 && has_same_ranks(fence, release)) {
            *place = fence->next;
            return fence;
        }
    }
    return NULL;
}

int64_t fences_awaited_rank(const struct fences *fences, uint32_t source)
{
    for (const struct fence *fence = fences->open; fence; fence = fence->next) {
        if (!fence->sources[source].takes_part || fence->sources[source].arrived)
            continue;
        size_t count = fence->rank_count ? fence->rank_count : fences->layout->size;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t rank = fence->rank_count ? fence->ranks[i] : i;
            if (source_of(fences, rank) == source)
                return rank;
        }
    }
    return -1;
}

void fence_destroy(struct fence *fence)
{
    if (!fence)
        return;
    buffer_release(&fence->data);
    free(fence->ranks);
    free(fence);
}

void fences_release(struct fences *fences)
{
    while (fences->open) {
        struct fence *fence = fences->open;
        fences->open = fence->next;
        fence_destroy(fence);
    }
}
