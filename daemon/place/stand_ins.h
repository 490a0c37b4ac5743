/* Makes up the other ranks of a node, for a rank that can't wait to hear from them. */
#pragma once

#include "proto/node/node.h"
#include "proto/place/place.pb-c.h"
#include "proto/util/arena.h"

/* Returns all ranks of the node, the asker among them, in the arena. Where the launcher doesn't say
 * how many there are, each GPU is taken to have one. */
Place__Rank *stand_ins_create(const struct node *node, const Place__Request *request, size_t *count,
                              struct arena *arena);
