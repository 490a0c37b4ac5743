/* Describes a rank to whoever shares out its node's hardware. */
#pragma once

#include "proto/map/facts.h"
#include "proto/map/map.h"
#include "proto/place/place.pb-c.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"

enum {
    SURVEY_GPU_LIST_COUNT = 4
};

/* The variables that tell a runtime which GPUs it may use. */
extern const char *const survey_gpu_lists[SURVEY_GPU_LIST_COUNT];

struct survey {
    /* The caller sets these, and all of them are borrowed. */
    const struct map *const *maps; /* outermost first */
    size_t map_count;
    const struct facts *facts; /* but for those about hardware */
    const struct env *before;  /* the environment to which the maps will apply */
    /* Has the facts of the rank that started this launch, if the launch is to keep to that rank's
     * share where it runs on the same node. May be NULL. */
    const struct env *enclosing;

    /* The results, in the arena. The rank's CPUs and device files are left to the caller. */
    Place__Rank rank;
    char *topology_file;   /* "" for none */
    const char *slurm_job; /* "" for none */
    const char *host;      /* borrowed from the facts; may be NULL */
    unsigned needs;        /* the bits of MAP_NEEDS_HARDWARE that the maps have */
};

/* Finds out what the maps make of the variables that matter. A rule that lists GPUs counts if it
 * stands before the first that needs the rank's share. Returns 0 or -1. */
int survey_rank(struct survey *survey, struct arena *arena, struct error *error);

/* The GPUs' device files that this process may open, as Place__Rank has them. NULL if memory runs
 * out. */
char *survey_device_files(struct arena *arena);
/* The same for the CPUs that this thread may run on. */
char *survey_own_cpus(struct arena *arena);
