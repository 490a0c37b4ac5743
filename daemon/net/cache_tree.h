/* The tree of the caches that the tasks of one Slurm step start.
 *
 * Nobody tells them of each other: each reads the step's node list as a tree, and all derive the
 * same port from the step. Links are authenticated as any others, so a stranger on that port only
 * gets passed over. */
#pragma once

#include "proto/wire/ticket.h"

/* Is called when a task of srun asks for a map of `origin`. The first call decides whether this
 * cache is in a tree, and opens its port if it has children. */
void cache_tree_join(const struct contact *origin);

/* Returns whether to ask an ancestor for a map of `origin`, and gives that and how long its dial
 * may take. */
bool cache_tree_next_hop(const struct contact *origin, struct contact *hop, int64_t *dial_ms);
void cache_tree_note_linked(void);
/* Notes that an ancestor has failed, and returns the delay before the next attempt. One whose port
 * `is_closed` may not have started yet, and is tried again for a while. */
int64_t cache_tree_note_failure(const char *host, bool is_closed);

bool cache_tree_has_children(void);
/* Slurm kills a cache when its node's tasks end. So while this is true, the tasks must wait. */
bool cache_tree_awaits_children(void);
