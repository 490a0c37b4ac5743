/* Makes a node's snapshots fit to leave it: each secret becomes a digest, and what the recorder
 * knows already is left out. This is the work of a daemon or a step, since hooks have no OpenSSL.
 *
 * Functions change the snapshot in place, with memory from the arena. They return 0, or -1 with the
 * error set, and the snapshot must then not be sent. */
#pragma once

#include <stdint.h>

#include "proto/util/arena.h"
#include "proto/util/error.h"
#include "proto/wire/record.pb-c.h"

enum {
    /* No snapshot refers to an older base, so a recorder can forget those. */
    REDUCE_BASE_LIFETIME_MS = 60 * 1000
};

/* For the snapshots of one launch on one node. It starts as zero. */
struct reducer {
    uint64_t base; /* 0 while there is none */
    int64_t base_made_ms;
    uint64_t *hashes; /* of the base's variables, rising */
    size_t count;
};

int reduce_conceal(Wire__Snapshot *snapshot, ProtobufCBinaryData key, struct arena *arena,
                   struct error *error);
/* Conceals a whole snapshot, and cuts it down to its differences. */
int reduce_snapshot(struct reducer *reducer, const Wire__Recording *recording,
                    Wire__Snapshot *snapshot, struct arena *arena, struct error *error);
/* Forgets the base, and leaves the reducer as new. Call it too if the base may have been lost. */
void reducer_release(struct reducer *reducer);
