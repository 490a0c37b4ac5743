#pragma once

#include "daemon/core/request.h"
#include "daemon/maps/ledger.h"

/* Works out the facts that ranks must agree on, from where each said that it runs. */

/* Whether rank 0 has joined. Until then there is no agreement at all. */
bool rendezvous_has_root(const struct launch *launch);
/* The bits of Wire__Part that the receipts so far settle. It takes constant time. */
uint32_t rendezvous_ready_parts(const struct launch *launch);
/* Fills in as much as is settled, but the list of groups only if `wanted` has that part. It points
 * into the launch and the arena. */
void rendezvous_fill_agreement(const struct launch *launch, uint32_t wanted,
                               Wire__Agreement *agreement, struct arena *arena);

/* Finds a free port for a launch's rank 0, and keeps others from getting it while the rank starts.
 */

void rendezvous_reserve_port(struct request *request);
