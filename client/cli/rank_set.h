/* Sums up a launch's receipts as folded lists of hosts and ranks, for messages and for status.
 *
 * Every set that is returned belongs to the caller, who gives it to rank_set_release. */
#pragma once

#include "proto/wire/message.h"

struct rank_set {
    struct buffer hosts; /* "n[1-64]" */
    struct buffer ranks; /* "0-255"; empty if the launcher doesn't number its ranks */
    size_t rank_count;
};

/* The ranks with this outcome and, unless it is NULL, this reason. */
struct rank_set rank_set_with_outcome(const Wire__LaunchStatus *launch, Wire__Outcome outcome,
                                      const char *reason);
/* The ranks that have sent no final receipt. It names hosts if the launch has no size, and only
 * ranks otherwise. It is empty if the daemon has left the launch's receipts out. */
struct rank_set rank_set_of_missing(const Wire__LaunchStatus *launch);
struct rank_set rank_set_of_receipt(const Wire__Receipt *receipt);
void rank_set_release(struct rank_set *set);

/* Sorts `names`, and appends them folded. One that a host list can't hold is not safe to print, and
 * becomes "unknown". */
void rank_set_fold_hosts(char **names, size_t count, struct buffer *out);
/* Returns "rank" or "ranks". */
const char *rank_set_noun(const struct rank_set *set);

/* Whether the receipt says that the map was taken, or why not. The others are for the rendezvous,
 * or announce a host. */
bool rank_set_receipt_is_final(const Wire__Receipt *receipt);
/* Whether every rank of the launch took the map. */
bool rank_set_launch_is_complete(const Wire__LaunchStatus *launch);
