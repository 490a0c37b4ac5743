/* Decides where the ranks of a spawn go: to the launch's slots that no running rank has. */
#pragma once

#include "client/cli/launch/launch_job.h"

enum spawn_plan_result {
    SPAWN_PLANNED,
    SPAWN_REFUSED,
    SPAWN_NO_ROOM, /* it might fit once some ranks have ended */
};

/* Fills in a plan that is as the first job's but for its programs and hosts. `jobs` lists all that
 * take slots, the first job first. The plan points into the spawn and the first job's plan. Call
 * spawn_plan_release whatever the result. */
enum spawn_plan_result spawn_plan_make(struct plan *plan, const Step__Spawn *spawn,
                                       const struct launch_job *parent,
                                       const struct launch_job *jobs, struct error *error);
void spawn_plan_release(struct plan *plan);
