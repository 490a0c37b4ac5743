/* Looks after the ranks that run here: reports how each ended, passes on signals, and makes sure
 * that nothing of theirs is left running. */
#pragma once

#include "daemon/step/job/job.h"

struct rank_monitor *rank_monitor_create(struct job *job);
void rank_monitor_destroy(struct rank_monitor *monitor);

/* Reaps every child process that has ended. After the last rank, it sees to what they left. */
void rank_monitor_reap(struct rank_monitor *monitor);
/* Signals each rank's process group. If the signal ends the job, this sets job->ending, and kills
 * what is left after the signal's grace period. */
void rank_monitor_signal(struct rank_monitor *monitor, const Step__Signal *signal);
/* Tells the CLI of the ranks that have ended. Fails the job if a rank waits in MPI for one of this
 * node that ended without calling MPI_Init. */
void rank_monitor_tick(struct rank_monitor *monitor);
/* Whether the ranks and everything that they started are gone. */
bool rank_monitor_is_finished(const struct rank_monitor *monitor);
