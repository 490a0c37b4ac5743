/* Finds the facts of a process that asks for its map itself, by rankenv exec or the library.
 * Inherited variables go stale, so they are believed only for the launcher that is nearest among
 * the process's ancestors. */
#pragma once

#include "client/launchers/launcher.h"

enum {
    WHOAMI_ALONE,  /* it is under no launcher, and so is rank 0 of 1 */
    WHOAMI_RANK,   /* its launcher gave the facts */
    WHOAMI_HOOKED, /* a hook has run for this rank, and left the facts in its environment */
};

/* Fills in the facts and the launch. `name` may be NULL; else it is a launcher's, or "none".
 * *launcher is NULL unless the result is WHOAMI_RANK. Returns one of the above, or -1. */
int whoami(const struct env *env, const char *name, const struct launcher **launcher,
           struct injection *injection, struct error *error);
