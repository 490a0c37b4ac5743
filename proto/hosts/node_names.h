/* All that this node is called, for the scope host=.
 *
 * Most launchers don't tell a rank by which name its node was asked for. So the node works its
 * names out by itself, which also makes them the same under every launcher. It goes only by what it
 * has at hand: if DNS were asked, a slow answer would change a rank's environment. */
#pragma once

#include "proto/util/arena.h"

/* Its hostname, its addresses, their names in /etc/hosts, its NodeName in Slurm, and the ssh
 * aliases of any of these, with a space after each. `slurm_name` is the NodeName where the caller
 * is sure of it, or else NULL. Returns NULL when memory runs out. */
char *node_names_gather(const char *slurm_name, struct arena *arena);
