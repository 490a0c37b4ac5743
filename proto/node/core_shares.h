/* Shares a node's cores out among its ranks, whose GPUs have been decided. */
#pragma once

#include "proto/node/tenant.h"

/* Binds each tenant that asks for it to cores near its GPUs. Returns false if the cores don't
 * reach, so that some tenant has another's as well. */
bool core_shares_bind(const struct node *node, struct tenant *tenants, size_t count);

/* Sets each tenant's facts about cores and NUMA domains, in the arena. */
void core_shares_count(const struct node *node, struct tenant *tenants, size_t count,
                       struct arena *arena);
