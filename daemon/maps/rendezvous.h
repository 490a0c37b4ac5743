/* The daemon's side of a launch's rendezvous: it works out the facts that all ranks must agree on,
 * from the receipts in which each said where it runs. The facts come in parts (Wire__Part), since
 * some are known long before others. There are none at all until rank 0 has joined. */
#pragma once

#include "daemon/maps/ledger.h"

/* The parts that the receipts so far decide. It takes constant time. */
uint32_t rendezvous_ready_parts(const struct launch *launch);
/* Fills in all that is decided, but the list of groups only if `wanted` has that part. The result
 * points into the launch and the arena. */
void rendezvous_fill_agreement(const struct launch *launch, uint32_t wanted,
                               Wire__Agreement *agreement, struct arena *arena);
/* Answers the launch's waiters whose parts are ready, or fails all if theirs never can be. */
void rendezvous_serve_waiters(struct launch *launch);

/* Answers rank 0's request for a free port on this node, and keeps other launches from getting the
 * same one while the rank starts. */
void rendezvous_reserve_port(struct request *request);
