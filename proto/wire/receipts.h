/* Receipts of one launch, merged: one for each host and outcome, however many ranks reported. Each
 * daemon on the way up merges what waits for it into one report. A zeroed set is empty. */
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

/* Refuses what no rank would send, so that nothing after it need look. */
int receipts_check_launch(const Wire__Launch *launch, struct error *error);
int receipts_check_report(const Wire__Report *report, struct error *error);

/* Of failures on one host, the first reason is kept. Returns -1 when memory runs out. */
int receipts_add(struct receipts *receipts, const Wire__Receipt *receipt);
/* The list is good until the next change. */
Wire__Receipt **receipts_list(const struct receipts *receipts, size_t *count);
void receipts_release(struct receipts *receipts);

/* Whether every rank took the map. Where the launcher gives no size: some did, and none failed. */
bool receipts_are_complete(uint32_t launch_size, uint32_t awaited, uint32_t took, uint32_t failed);
