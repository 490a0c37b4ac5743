/* Decides which CPUs each of this node's ranks is bound to. */
#pragma once

#include "daemon/step/job/job.h"

/* Sets `cpus` in each rank that is to be bound. */
int binding_assign(struct job *job, struct error *error);
