/* Makes a PMIx process set of each role that some rank has. */
#pragma once

#include "client/inject/map_stack.h"
#include "proto/step/message.h"

/* Sets the job's `sets`, in the arena, from the innermost map that has roles. The job must have its
 * apps. */
void process_sets_describe(Step__Job *job, uint32_t size, const struct map_stack *stack,
                           struct arena *arena);
