/* This daemon's steps. It knows only whether each is serving a parent or is free. */
#pragma once

#include <stdbool.h>

#include "proto/util/error.h"

/* Hands a copy of the stream to a free step, the one that served last if it can, or to a new one.
 */
int steps_serve(int stream, struct error *error);

/* Starts a step now, so that its PMIx server is ready when a launch comes. */
void steps_prepare(void);
/* While this is on, free steps are kept, and there is always one. Otherwise they are ended. */
void steps_keep_warm(bool warm);
bool steps_are_serving(void);
/* Calls `idle` whenever the last step that was serving stops. */
void steps_when_idle(void (*idle)(void));

/* Ends every step, with its ranks, and gives them a moment to remove their files. */
void steps_end_all(void);
