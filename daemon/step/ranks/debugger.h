/* Stops ranks at their exec, before their first instruction, and sees when a debugger takes one. */
#pragma once

#include "daemon/step/job/job.h"

struct debugger *debugger_create(struct job *job);
void debugger_destroy(struct debugger *debugger);

/* Call it in the child, just before the exec. Returns 0, or -1 with errno set. */
int debugger_prepare_child(void);
/* Call it after that exec. It leaves the rank stopped, and free for any debugger of this user. */
void debugger_leave_stopped(pid_t pid);

/* From now on, `attached` is sent up once if a rank is traced or continued. */
void debugger_start_watching(struct debugger *debugger);
void debugger_stop_watching(struct debugger *debugger);
