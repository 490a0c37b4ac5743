/* Learns the facts that the ranks of a launch must agree on, through the daemon that publishes
 * their map. Each rank says where it runs, and waits until enough others have. */
#pragma once

#include "client/inject/map_stack.h"
#include "proto/map/facts.h"

/* Fills in what `needs`, a set of enum map_need, asks for. The strings live in the arena. `layer`
 * may be NULL for a launch of one rank. Facts that can't be had stay unknown, for the rule that
 * needs one to refuse. */
int rendezvous_learn_facts(struct stacked_map *stacked, const Wire__Launch *launch, unsigned needs,
                           struct facts *facts, struct arena *arena, struct error *error);
/* The same for a rank that can't meet the others: only what follows from its own facts. */
int rendezvous_derive_facts(unsigned needs, struct facts *facts, struct arena *arena,
                            struct error *error);
