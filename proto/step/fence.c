/* A fence has no id. Ranks enter the fences of one set of ranks in the same order, so a
 * contribution belongs to the oldest such fence that its source has not yet reached. */
#include "proto/step/fence.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/bitset.h"

enum {
    MAX_DATA = STEP_MAX_BYTES - 96 * 1024 * 1024 /* the rest is for the list of ranks */
};

/* Returns -1 for a rank that is outside the subtree, or excused. */
static int64_t source_of(const struct fences *fences, uint32_t rank)
{
    if (bitset_has(fences->failed.data, fences->failed.size, rank))
        return -1;
    int route =
        subtree_route(fences->tree, fences->fanout, layout_tree_node_of_rank(fences->layout, rank));
    if (route == ROUTE_HERE)
        return subtree_children(fences->tree, fences->fanout);
    return route == ROUTE_UP ? -1 : route;
}

enum {
    ANY_SOURCE = -1
};

/* Returns the lowest of `ranks` that is behind the source, or -1. No ranks stand for all. */
static int64_t first_participant(const struct fences *fences, const uint32_t *ranks, size_t count,
                                 int64_t source)
{
    size_t end = count ? count : fences->layout->size;
    for (uint32_t i = 0; i < end; i++) {
        uint32_t rank = count ? ranks[i] : i;
        int64_t found = rank < fences->layout->size ? source_of(fences, rank) : -1;
        if (found >= 0 && (found == source || source == ANY_SOURCE))
            return rank;
    }
    return -1;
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
    if (fences->failed.size) {
        for (uint32_t rank = 0; rank < fences->layout->size; rank++)
            expect_source(fence, source_of(fences, rank));
        return;
    }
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
    fence->tag = strdup(part->tag);
    for (size_t i = 0; i < part->n_jobs; i++)
        argv_add(&fence->jobs, part->jobs[i]);
    if (!fence->ranks || !fence->tag || fence->jobs.failed) {
        fence_destroy(fence);
        return NULL;
    }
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
    if (strcmp(fence->tag, other->tag) != 0 || fence->rank_count != other->n_ranks)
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

int fences_excuse(struct fences *fences, uint32_t rank)
{
    int64_t source = rank < fences->layout->size ? source_of(fences, rank) : -1;
    if (source < 0)
        return 0;
    if (bitset_add(&fences->failed, rank) < 0)
        return -1;
    for (struct fence **place = &fences->open; *place;) {
        struct fence *fence = *place;
        struct fence_source *part = &fence->sources[source];
        if (first_participant(fences, fence->ranks, fence->rank_count, ANY_SOURCE) < 0) {
            *place = fence->next;
            fence_destroy(fence);
            continue;
        }
        if (part->takes_part && !part->arrived &&
            first_participant(fences, fence->ranks, fence->rank_count, source) < 0) {
            part->takes_part = false;
            fence->missing--;
        }
        place = &fence->next;
    }
    return 0;
}

bool fences_is_excused(const struct fences *fences, uint32_t source, const Step__Fence *part)
{
    return fences->failed.size && first_participant(fences, part->ranks, part->n_ranks, source) < 0;
}

Step__Fence fence_contribution(const struct fence *fence)
{
    Step__Fence whole = STEP__FENCE__INIT;
    whole.tag = fence->tag;
    whole.jobs = fence->jobs.words;
    whole.n_jobs = fence->jobs.count;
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
        int64_t rank = first_participant(fences, fence->ranks, fence->rank_count, source);
        if (rank >= 0)
            return rank;
    }
    return -1;
}

void fence_destroy(struct fence *fence)
{
    if (!fence)
        return;
    buffer_release(&fence->data);
    argv_release(&fence->jobs);
    free(fence->tag);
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
    buffer_release(&fences->failed);
}
