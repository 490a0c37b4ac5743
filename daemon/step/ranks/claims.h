/* Keeps launches that run side by side in one Slurm job from giving their ranks the same GPUs or
 * CPUs. Slurm can't, because the daemons' steps overlap and each holds the whole node. It also
 * keeps one launch from counting a node twice. */
#pragma once

#include "daemon/step/job/job.h"

/* Claims the node's GPU or block of CPUs with this number, until claims_release. `kind` tells the
 * two apart. Returns false only if another launch of the same Slurm job has it. */
bool claims_take(struct job *job, const char *kind, uint32_t number);
void claims_release(struct job *job);

/* Claims this node, until claims_release_node. Returns false only if the same launch has it
 * already, under another name. */
bool claims_take_node(struct job *job);
void claims_release_node(struct job *job);
