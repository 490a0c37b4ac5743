/* All that this node is called, for the scope host=.
 *
 * Most launchers don't tell a rank by which name its node was asked for. So the node works its
 * names out by itself, which also makes them the same under every launcher. It goes only by what it
 * has at hand: if DNS were asked, a slow answer would change a rank's environment. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/buffer.h"

/* Its hostname, its addresses, their names in /etc/hosts, its NodeName in Slurm, and the ssh
 * aliases of any of these, with a space after each. `slurm_name` is the NodeName where the caller
 * is sure of it, or else NULL. Returns NULL when memory runs out. */
char *node_names_gather(const char *slurm_name, struct arena *arena);

/* Reads OpenSSH's client configuration backwards: which names after "Host" lead to a given node?
 * ssh -G only answers for one name at a time, and can't list them. */

/* Appends each alias whose HostName is among `names`. Both lists have a space after each word.
 * `home` may be NULL. A Host pattern with a wildcard gives no alias, nor does a Match block. */
void ssh_aliases_find(const char *home, const char *names, struct buffer *aliases);
