/* The facts of a process that no hook has called for. Inherited variables go stale, so they are
 * believed only for the launcher that is nearest among the process's ancestors. */
#pragma once

#include "client/launchers/launcher.h"

enum {
    WHOAMI_ALONE,  /* under no launcher: rank 0 of 1 */
    WHOAMI_RANK,   /* its launcher gave the facts */
    WHOAMI_HOOKED, /* a hook has run for this rank, and left them */
};

/* Fills in the facts and the launch. `name` may be NULL; else it is a launcher's, or "none".
 * *launcher is NULL unless the result is WHOAMI_RANK. Returns one of the above, or -1. */
int whoami(const struct env *env, const char *name, const struct launcher **launcher,
           struct injection *injection, struct error *error);
