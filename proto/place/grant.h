/* What Slurm has granted a job on this node, for ranks that Slurm hasn't started itself. Those may
 * have no list of GPUs, or the head node's, whose numbers may be another job's here. */
#pragma once

#include "proto/place/survey.h"

/* Sets the grant in a surveyed rank, in the arena, unless it is in no Slurm job. That is read from
 * the Slurm task that this process descends from. If there is none and `may_ask` is set, scontrol
 * is asked. Returns -1 if that fails for a rank that wants GPUs. */
int grant_find(struct survey *survey, bool may_ask, struct arena *arena, struct error *error);
