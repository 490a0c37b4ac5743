/* What a Slurm job has on each of its nodes, which only scontrol knows. */
#pragma once

#include "proto/util/error.h"

/* `nodes` is a host list. `details` is the rest of scontrol's line for them, as in
 * " CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0-1)". Both last only for the call. */
typedef void slurm_share_visitor(void *arg, const char *nodes, const char *details);

/* Calls `visit` for each group of nodes. Returns -1 if scontrol names none. */
int slurm_shares_read(const char *job, slurm_share_visitor *visit, void *arg, struct error *error);
/* The next item for GPUs in `details`, after `previous` unless that is NULL; or NULL. */
const char *slurm_shares_next_gpus(const char *details, const char *previous);
