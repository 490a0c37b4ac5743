/* Learns the facts that the ranks of a launch must agree on, such as the node count and rank 0's
 * address, through the daemon that publishes their map. Each rank reports where it runs, and blocks
 * until enough of the others have. */
#pragma once

#include "client/inject/map_stack.h"
#include "proto/map/facts.h"

/* Fills in the facts that `needs`, a set of enum map_need, asks for. The strings live in `arena`.
 * `stacked` is the map whose publisher holds the rendezvous, and may be NULL for a launch of one
 * rank. A fact that can't be had stays unknown, and the rule that needs it then fails. Returns 0,
 * or -1. */
int rendezvous_learn_facts(struct stacked_map *stacked, const Wire__Launch *launch, unsigned needs,
                           struct facts *facts, struct arena *arena, struct error *error);
/* The same for a rank that can't meet the others. It gets only what follows from its own facts. */
int rendezvous_derive_facts(unsigned needs, struct facts *facts, struct arena *arena,
                            struct error *error);
