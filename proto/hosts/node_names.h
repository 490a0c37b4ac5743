/* All the names of this node, for the scope host=.
 *
 * Most launchers don't tell a rank by which name its node was asked for. So the node works its
 * names out by itself, which also makes them the same under every launcher. It goes only by what it
 * has at hand: if DNS were asked, a slow answer would change a rank's environment. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/buffer.h"

/* Returns the hostname, the addresses, their names in /etc/hosts, the NodeName in Slurm, and the
 * ssh aliases of any of these, with a space after each. The text lives in the arena, and is NULL
 * when memory runs out. `slurm_name` is the NodeName if the caller is sure of it, or else NULL. */
char *node_names_gather(const char *slurm_name, struct arena *arena);

/* Appends each alias in OpenSSH's client configuration whose HostName is among `names`. Both lists
 * have a space after each word. `home` may be NULL. A Host pattern with a wildcard gives no alias,
 * nor does a Match block. When memory runs out, the buffer fails. */
void node_names_find_ssh_aliases(const char *home, const char *names, struct buffer *aliases);
