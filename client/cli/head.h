/* What rankenv was started with: its environment and its descriptors. */
#pragma once

#include "proto/util/env.h"

const struct env *head_env(void);
/* The same without our hooks, which is what rules should see and copy. */
const struct env *head_plain_env(void);
/* The same without the rules that an outer rankenv has given to its command. */
const struct env *head_launcher_env(void);
/* And without what this process has of any map as a rank. */
const struct env *head_unmapped_env(void);

/* Warns if this shell carries a map, but has lost the variable that hooks most launchers. */
void head_warn_if_unhooked(void);

/* Keeps our own sockets from landing on a standard descriptor that is closed. Using it still fails,
 * and a program that we start finds it closed. */
void head_guard_descriptors(void);
/* Lets go of all inherited descriptors but stderr, so that a pipe ends when a child closes it. */
void head_release_descriptors(void);
