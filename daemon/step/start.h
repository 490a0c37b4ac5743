/* Starts this node's ranks, one after the other, and stops at the first that fails. */
#pragma once

#include "daemon/step/job.h"

void start_ranks(struct job *job);
