/* Decides how many ranks each host gets. */
#pragma once

#include "proto/hosts/hosts.h"

struct distribution {
    uint32_t size;     /* 0: one for each slot */
    uint32_t per_host; /* in place of the hosts' slots; 0 for none */
    bool cyclic;
    bool even;         /* too few ranks for the slots still use every host, as with cyclic */
    bool may_overflow; /* past the slots */
};

/* Turns each host's slots into its number of ranks, and drops the hosts that get none. If no host
 * has slots, the ranks are spread evenly. Returns how many there are, or -1. */
int64_t distribute_ranks(struct hosts *hosts, struct distribution deal, struct error *error);
