/* Decides the host of each rank. Programs that name no hosts of their own share the first one's. */
#pragma once

#include "client/cli/launch/deal.h"
#include "client/cli/launch/plan.h"

/* What the command line says of one program's place. */
struct placement_wish {
    struct hosts hosts; /* named */
    struct deal deal;
};

/* Fills in the plan's size, hosts, slots and runs, and each program's size. It takes the hosts from
 * `wishes`, of which there is one for each program. */
int placement_decide(struct plan *plan, struct placement_wish *wishes, struct error *error);
