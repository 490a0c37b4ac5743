/* Tells the variables that are meant to differ, between the ranks of a launch or between runs, from
 * those in which a difference may be a fault. A zeroed set is ready for use. */
#pragma once

#include "proto/map/globs.h"

/* In rising order, so that they can be compared. */
enum variation {
    VARIES_NEVER,
    VARIES_BY_RUN,    /* such as the job's id, or rank 0's address */
    VARIES_BY_DEVICE, /* each rank may have its own value, but all or none should have one */
    VARIES_BY_RANK,   /* such as the rank's number, or what its launcher or ssh tells it */
};

struct varying {
    struct globs globs;
};

/* If memory runs out, nothing counts as varying. */
enum variation varying_classify(struct varying *varying, const char *name);
void varying_release(struct varying *varying);
