/* Runs the jobs that a launch's ranks spawn. Each is a launch of its own to the maps' publishers,
 * and has its own tree of steps, but shares the first job's session: its output, its signals and
 * its exit status. A spawn that can't start is an error to its rank and a line to the user, and the
 * launch goes on. */
#pragma once

#include "client/cli/launch/router.h"

struct spawner;

/* The router is borrowed. */
struct spawner *spawner_create(struct router *router);
/* Call it once the loop has run out of work. It accepts NULL. */
void spawner_destroy(struct spawner *spawner);

/* Returns false, and does nothing, unless the message from this job's root step is a spawn. */
bool spawner_handle(struct spawner *spawner, const struct launch_job *job,
                    const Step__Message *message);
/* This much of the spawned jobs' output, in the order in which it came, has been dealt with. */
void spawner_on_output_written(struct spawner *spawner, size_t credit);
/* Lets go of the jobs that still run, whose steps then kill their ranks. */
void spawner_abandon(struct spawner *spawner);
