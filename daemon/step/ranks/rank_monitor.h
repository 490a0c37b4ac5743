/* Supervises the ranks that run here: judges how each ended, passes on signals, and makes sure that
 * nothing of theirs is left. */
#pragma once

#include "daemon/step/job/job.h"

void ranks_reap(struct job *job);
bool ranks_any_is_dying(const struct job *job);
void ranks_signal(struct job *job, const Step__Signal *signal);
/* For job->killer. */
void ranks_on_alarm(void *job);
/* Fails the job if a rank waits in MPI for one of this node that ended without ever joining. */
void ranks_check_stranded(struct job *job);
