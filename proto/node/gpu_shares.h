/* Shares a node's GPUs out among its ranks. */
#pragma once

#include "proto/node/tenant.h"

/* Sets each tenant's `pool` and `gpus`, and its facts about GPUs, in the arena. */
void gpu_shares_assign(const struct node *node, struct tenant *tenants, size_t count,
                       struct arena *arena);
