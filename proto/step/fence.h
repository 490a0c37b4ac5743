/* The fences that are open at one tree node. Each waits for that node's own ranks, and for those of
 * its children that have participants below them, and joins their data into one contribution for
 * the parent. */
#pragma once

#include "proto/step/layout.h"
#include "proto/util/buffer.h"

/* A source is a child's number, or the number of children for the tree node's own ranks. */
struct fence {
    struct fence *next;
    bool pmi1;
    uint32_t *ranks;
    size_t rank_count; /* 0 for all */
    struct buffer data;
    uint32_t missing; /* how many sources have yet to arrive */
    uint32_t request; /* not used here: the step notes in it which request awaits the release */
    struct fence_source {
        bool takes_part;
        bool arrived;
    } sources[];
};

/* Set the first three fields, and zero `open`. The layout is borrowed. */
struct fences {
    const struct layout *layout;
    struct subtree tree;
    uint32_t fanout;
    struct fence *open; /* oldest first */
};

/* Adds to the oldest fence of the same ranks that still lacks this source, or to a new one. When
 * `missing` reaches 0 the contribution is whole; the fence stays open until fences_take.
 * Returns the fence, which `fences` owns, or NULL. */
struct fence *fences_arrive(struct fences *fences, uint32_t source, const Step__Fence *part,
                            struct error *error);
/* Returns a message that points into the fence. */
Step__Fence fence_contribution(const struct fence *fence);

/* Takes out the oldest whole fence of these ranks, for the caller to destroy. NULL if none. */
struct fence *fences_take(struct fences *fences, const Step__Fence *release);
/* The lowest rank behind `source` that some fence still waits for, or -1. */
int64_t fences_awaited_rank(const struct fences *fences, uint32_t source);

void fence_destroy(struct fence *fence);
void fences_release(struct fences *fences);
