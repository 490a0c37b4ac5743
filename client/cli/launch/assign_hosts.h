/* Decides the host of each rank. Programs that name no hosts of their own share the first one's. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/distribute.h"

/* What the command line says of one program's place. */
struct app_hosts {
    struct hosts hosts; /* named */
    struct distribution deal;
    bool names_placement;
};

/* Fills in the plan's size, hosts, slots and runs, and each program's size. It takes the hosts from
 * `wishes`, of which there is one for each program. */
int assign_hosts(struct plan *plan, struct app_hosts *wishes, struct error *error);
