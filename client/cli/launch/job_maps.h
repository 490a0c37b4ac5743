/* The maps of a native launch: those already in force, outermost first, and then its own.
 * That one is published too, for the ranks of any launcher that its ranks start. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/printer.h"
#include "client/inject/map_stack.h"
#include "client/rpc/maps.h"

struct layers {
    const struct plan *plan;
    char name[sizeof "rankenv-" + MAP_ID_LENGTH]; /* of the launch */
    struct map_handle own;
    const char *ticket; /* of the innermost map */
    struct map_stack stack;
    struct env *env; /* this process's, without our hooks: the maps now travel with the job */
    Step__Map *maps[MAP_STACK_MAX_MAPS + 1];
    size_t count;
    unsigned needs; /* enum map_need */
    struct arena arena;
};

/* Release them after a failure too. */
int layers_gather(struct layers *layers, const struct plan *plan, struct error *error);
/* After a launch that succeeded: withdraws its map. Fails if ranks of an inner launcher missed it.
 */
int layers_finish(struct layers *layers, struct error *error);
void layers_release(struct layers *layers);

/* What the steps must know to give the ranks the shim. */
Step__Shim *layers_shim(struct layers *layers);

/* Warns of scopes that no rank is in, and sends receipts for the maps in force. `arg` is the
 * layers. */
void layers_on_started(void *arg, const Step__Started *started, struct printer *printer);
