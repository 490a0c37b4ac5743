/* What every daemon does with the snapshots and samples in a report, whether it relays the map or
 * has published it. Functions that return int give 0, or -1 with the error set. */
#pragma once

#include "daemon/core/connection.h"
#include "proto/record/reduce.h"

enum {
    SNAPSHOTS_MAX_BYTES = 8 * 1024 * 1024 /* of one report's snapshots and samples, once prepared */
};

/* Conceals and reduces what a rank of this node has sent, inside the request's message and with
 * memory from the arena. After that the report holds no secret in the clear. Snapshots that can't
 * be passed on are dropped: the record then says that ranks are missing, and the job is unharmed.
 */
int snapshots_prepare(const struct request *request, struct reducer *reducer, struct arena *arena,
                      struct error *error);

/* Compares the ranks of one launch for its same rules. It starts as zero. */
struct comparison {
    Wire__Snapshot *first; /* NULL until a sample has come */
    /* Names the first rank that differed from it, and has the reason. NULL while all agree. */
    Wire__Receipt *conflict;
    struct arena arena;
};

void comparison_add(struct comparison *comparison, const Wire__Snapshot *sample);
