/* Checks the receipts that ranks send, and merges those of one launch into one for each host and
 * outcome, however many ranks reported. Each daemon on the way to the publisher merges what it has
 * queued into one report. A zeroed set is empty. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/error.h"
#include "proto/util/table.h"
#include "proto/wire/message.h"

struct receipts {
    struct table by_key;
    struct buffer list; /* of Wire__Receipt *, in the order in which they first came */
    size_t bytes;       /* roughly, in memory */
};

/* These return -1 for anything that no rank would send, so later code can trust lengths and ranks.
 */
int receipts_check_launch(const Wire__Launch *launch, struct error *error);
int receipts_check_report(const Wire__Report *report, struct error *error);

/* Copies the receipt into the set. Of several failures on one host, the first one's reason is kept.
 * Returns 0, or -1 when memory runs out. */
int receipts_add(struct receipts *receipts, const Wire__Receipt *receipt);
/* Returns the merged receipts, which the set owns. The list is valid until the set changes. */
Wire__Receipt **receipts_list(const struct receipts *receipts, size_t *count);
void receipts_release(struct receipts *receipts);

/* Whether every rank took the map. If the launch has no size, that means that at least one did, at
 * least as many as were awaited, and that none failed. */
bool receipts_are_complete(uint32_t launch_size, uint32_t awaited, uint32_t took, uint32_t failed);
