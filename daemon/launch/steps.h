/* This daemon's pool of rankenv-step processes.
 *
 * A step is either serving, which means that it has a stream to a client or to its parent step, or
 * it is free. That is all that the daemon knows of a launch. A serving step holds the daemon. */
#pragma once

#include <stdbool.h>

#include "proto/util/error.h"

/* Passes the socket to a free step, the one that served last if it can, or else to a new one. The
 * caller still owns its descriptor. Returns 0 or -1. */
int steps_serve(int stream, struct error *error);
bool steps_are_serving(void);
/* Has `on_idle` called whenever the last serving step stops serving. */
void steps_when_idle(void (*on_idle)(void));

/* Starts a step unless one is free, so that it is ready when a launch comes. */
void steps_prepare(void);
enum steps_reason {
    STEPS_FOR_MEMBERSHIP = 1,
    STEPS_FOR_LINGERING = 2,
};

/* While this is on for any reason, free steps are kept, and one is started when none is free.
 * Otherwise a step is ended when it has served. */
void steps_keep_warm(enum steps_reason reason, bool warm);

/* Ends every step, with its ranks. `on_done` is called from the loop once they have had a moment to
 * remove their files. Don't call this again until then. */
void steps_end_all(void (*on_done)(void));
