/* Decides the host of each rank. Programs that name no hosts of their own share the first one's. */
#pragma once

#include "client/backend/plan.h"
#include "proto/hosts/hosts.h"
/* Decides how many ranks each host gets. */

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

/* What the command line says of one program's place. */
struct app_hosts {
    struct hosts hosts; /* named */
    struct distribution deal;
    bool names_placement;
};

/* Fills in the plan's size, hosts, slots and runs, and each program's size. It takes the hosts from
 * `wishes`, of which there is one for each program. */
int assign_hosts(struct plan *plan, struct app_hosts *wishes, struct error *error);
