/* The environment and descriptors that rankenv was started with. "Head" is the node where the user
 * types the command, as opposed to the nodes of the ranks.
 *
 * Each of the four environments removes a little more of what rankenv itself added. They are built
 * on first use, are never NULL, and last as long as the process. */
#pragma once

#include "proto/util/env.h"

/* As the caller had it, with the variables that the shim hides. */
const struct env *head_env(void);
/* Without our hooks. This is what rules should see and copy. */
const struct env *head_plain_env(void);
/* Also without the rules that an outer rankenv run has applied to its command. */
const struct env *head_launcher_env(void);
/* Also without the maps that this process has taken as a rank. */
const struct env *head_unmapped_env(void);

/* Warns if this shell carries a map, but its LD_AUDIT has lost the shim, which most launchers
 * need. */
void head_warn_if_unhooked(void);

/* Fills each closed standard descriptor, so that none of our sockets gets its number. Using it
 * still fails, and a program that we start finds it closed. */
void head_guard_descriptors(void);
/* Closes all inherited descriptors but stderr, so that a pipe ends when our child closes it. */
void head_release_descriptors(void);
