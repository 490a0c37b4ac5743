/* Runs a job on a tree of steps that is ready for it. This is the event loop around session.h: it
 * watches the root step, our signals, our standard input and output, and the clock. */
#pragma once

#include "client/cli/launch/launch_job.h"

/* Returns the exit status once all output is written, after printing why if the job failed. The
 * signals that it passes on stay blocked afterwards, so a late one can't cut our clean-up short.
 * If a user's signal can't end the job in time, it exits the process itself. There is one
 * target for each program. */
int session_loop_run(struct launch_job *job, const struct lines_target *targets);
