/* The one function that shares a node's hardware out among its ranks, for every launcher. It does
 * no I/O and keeps no state. */
#pragma once

#include "proto/map/facts.h"
#include "proto/node/node.h"
#include "proto/place/place.pb-c.h"
#include "proto/util/arena.h"

struct share {
    struct hardware_facts facts;
    const char *cpus; /* to bind it to, as "0-3,8", if it asked to be near its GPUs; else NULL */
};

/* `ranks` are in the order of their local ranks, and each gets the entry of `shares` at its index.
 * All are given the first one's grant. The text lives in the arena. Returns false if there are too
 * few cores to give each rank that is to be bound its own. */
bool shares_assign(const struct node *node, Place__Rank *ranks, size_t count, struct share *shares,
                   struct arena *arena);

/* Returns a list such as "0-3,8", in the arena. */
char *shares_describe_cpus(hwloc_const_bitmap_t cpus, struct arena *arena);
