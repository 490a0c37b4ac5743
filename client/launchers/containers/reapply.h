/* Applies to a container's environment the maps that its runtime was given, with the same facts.
 * The result is what the program would have had if the hook had run inside, after the runtime. */
#pragma once

#include "client/inject/inject.h"

/* Zero it first, and release it even after a failure. */
struct reapplication {
    const struct env *outside;
    struct injection rank;      /* its stack is empty unless the runtime is in a rank */
    struct map_stack current;   /* is empty unless some map was applied as to a plain command */
    const char *command_ticket; /* of the innermost such map, or NULL */
};

/* Fetches the maps. `outside` is the environment of the runtime's caller, and must outlive `maps`.
 * Returns 0 or -1. */
int reapply_load(struct reapplication *maps, const struct env *outside, struct error *error);
/* `inside` is what the runtime gives its program. `broker` names this container's, or is NULL.
 * Returns an environment with the hooks off, which borrows nothing and is the caller's, or NULL. */
struct env *reapply_maps(struct reapplication *maps, const struct env *inside, const char *broker,
                         struct error *error);
void reapply_release(struct reapplication *maps);
