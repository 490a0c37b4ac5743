/* Lets rankenv status and PMIx tools look at a running launch (proto/step/inspection.h), and ends
 * the wait for a debugger. Nothing here blocks, and a launch runs on if any of it fails. */
#pragma once

#include "client/cli/launch/router.h"

struct inspector;

/* The router is borrowed. */
struct inspector *inspector_create(struct router *router);
/* Hangs up on everybody. The loop must then close its handles, before inspector_destroy. */
void inspector_close(struct inspector *inspector);
/* Accepts NULL. */
void inspector_destroy(struct inspector *inspector);

/* The first job's ranks all have their pids. */
void inspector_on_started(struct inspector *inspector);
/* A debugger has taken one of the ranks that wait for it. */
void inspector_on_attached(struct inspector *inspector);
