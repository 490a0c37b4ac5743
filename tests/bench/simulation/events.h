/* The simulation's future, earliest first. */
#pragma once

#include "proto/util/buffer.h"

enum happening {
    RANK_ASKS,
    PULL_ARRIVES,
    GRANT_ARRIVES,
    REPORT_ARRIVES,
    ANSWER_ARRIVES,
};

struct future {
    double time;
    enum happening what;
    size_t node;
    size_t from; /* a child, or for RANK_ASKS the rank */
    struct buffer frame;
};

void events_add(struct future future);
bool events_next(struct future *future);
