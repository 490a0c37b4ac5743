/* Learns a rank's facts about hardware from rankenv-place, which all ranks of a launch on one node
 * share. A rank blocks until the others have asked, since its share depends on their CPUs and GPUs.
 */
#pragma once

#include "proto/place/survey.h"

/* How a launcher differs from one whose ranks all start at once, bound as they will run. */
struct launcher_placement {
    /* It gives out GPUs and CPUs itself, so a launch doesn't keep to the rank that started it. */
    bool is_scheduler;
    /* A rank can't wait for the others, which are then taken to be like it. */
    bool starts_in_turn;
    bool gives_own_gpus; /* with that: each rank has another list of GPUs */
    bool splits_cpus;    /* with that: each will be bound to an equal part of this process's CPUs */
    const char *obstacle; /* why nothing can be known, in words that follow "but"; or NULL */
};

/* Fills in `hardware` for the rank that the caller has described in `survey`. A fact that the rank
 * can't have gets a reason, and the rule that needs it then fails. `launch` is NULL if the result
 * is only looked at, and no other rank will ask. The text lives in the arena. Returns 0 or -1. */
int hardware_learn(struct survey *survey, const char *launch,
                   const struct launcher_placement *placement, struct hardware_facts *hardware,
                   struct arena *arena, struct error *error);

/* Reads the facts that an earlier hook left in this rank's environment, which they then borrow
 * from. Returns whether it has all that `needs`, a set of enum map_need, asks for. */
bool hardware_recall(const struct env *env, unsigned needs, struct hardware_facts *hardware);
