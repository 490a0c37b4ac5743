/* Works out the facts that ranks must agree on, from where each said that it runs. */
#pragma once

#include "daemon/maps/ledger.h"

/* Fills in what is known: the root once rank 0 has joined, the rest once all have. The agreement
 * points into the launch and the arena. */
void agreement_reach(const struct launch *launch, Wire__Agreement *agreement, struct arena *arena);
