/* The fences that are open at one tree node. Each waits for that node's own ranks, and for those of
 * its children that have participants below them, and joins their data into one contribution for
 * the parent. */
#pragma once

#include "proto/step/layout.h"
#include "proto/util/argv.h"
#include "proto/util/buffer.h"

/* A source is a child's number, or the number of children for the tree node's own ranks. */
struct fence {
    struct fence *next;
    char *tag;
    bool is_passed_on; /* not used here: the step notes that it has sent the contribution */
    struct argv jobs;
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

/* Set the first three fields, and zero the rest. The layout is borrowed. */
struct fences {
    const struct layout *layout;
    struct subtree tree;
    uint32_t fanout;
    struct fence *open;   /* oldest first */
    struct buffer failed; /* a bit set of the ranks that no fence waits for any more */
};

/* Adds to the oldest fence of the same ranks that still lacks this source, or to a new one. When
 * `missing` reaches 0 the contribution is whole; the fence stays open until fences_take.
 * Returns the fence, which `fences` owns, or NULL. */
struct fence *fences_arrive(struct fences *fences, uint32_t source, const Step__Fence *part,
                            struct error *error);
/* No fence waits for this rank from now on, so some may be whole. Those that are left with no
 * participant in this subtree are dropped. Returns -1 when memory runs out. */
int fences_excuse(struct fences *fences, uint32_t rank);
/* Whether every participant behind `source` has been excused, so that its part is not wanted. */
bool fences_is_excused(const struct fences *fences, uint32_t source, const Step__Fence *part);
/* Returns a message that points into the fence. */
Step__Fence fence_contribution(const struct fence *fence);

/* Takes out the oldest whole fence of these ranks, for the caller to destroy. NULL if none. */
struct fence *fences_take(struct fences *fences, const Step__Fence *release);
/* The lowest rank behind `source` that some fence still waits for, or -1. */
int64_t fences_awaited_rank(const struct fences *fences, uint32_t source);

void fence_destroy(struct fence *fence);
void fences_release(struct fences *fences);
