/* Nodes that say the same, folded into one line. A zeroed set is empty. */
#pragma once

#include "client/cli/doctor/findings.h"
#include "proto/util/arena.h"
#include "proto/util/buffer.h"
#include "proto/util/table.h"

struct groups {
    struct table by_key;
    struct buffer list; /* of struct group *, in the order in which they came */
    struct arena arena;
};

void groups_add(struct groups *groups, const char *host, const struct finding *finding);
/* Adds one finding for each group, and empties the set. */
void groups_show(struct groups *groups, struct findings *findings);
