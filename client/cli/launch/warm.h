/* Finds the daemons that rankenv up has left running. Each is a private daemon of this node that
 * has a roster: the one that founded it, or a member where up ran on another node. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/rlimits.h"
#include "proto/wire/launch_control.h"

/* What this process would hand down to ranks if it ran rankenv up. `limits` is the storage. */
void warm_describe_caller(Wire__Heritage *heritage, uint64_t limits[RLIMITS_COUNT]);

/* Gives the scope of the nearest that is fit for this process's launches: it lasts at least as long
 * as this process's step, and has no lower resource limit. False if there is none. */
bool warm_find(uint64_t *scope);

/* Appends the uint64_t scopes of those that were brought up in this process's step, fit or not. If
 * there are none, it gives those of the job around the step. */
void warm_list(struct buffer *scopes);
