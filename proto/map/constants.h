/* The part of some maps that is the same for every rank, so that a node works it out only once.
 *
 * A constant is a variable that rules only set, verbatim and for all ranks, and that no rule reads
 * or may remove. It leaves nothing in an undo record. */
#pragma once

#include "proto/map/map.h"
#include "proto/util/env.h"

/* A zeroed struct has none. */
struct constants {
    struct env *values; /* NULL if there are too few to be worth setting apart */
    bool **rules;       /* for each map, and each of its rules: whether it sets one */
    size_t map_count;
};

/* The maps apply in this order. Returns 0, or -1 when memory runs out; release it in either case.
 */
int constants_find(struct constants *constants, const struct map *const *maps, size_t count);
void constants_release(struct constants *constants);
