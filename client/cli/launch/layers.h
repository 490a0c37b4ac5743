/* The maps of a native launch: those already in force, outermost first, and then its own. */
#pragma once

#include "client/cli/launch/plan.h"
#include "client/cli/launch/printer.h"
#include "client/common/chain.h"

struct layers {
    const struct plan *plan;
    char name[sizeof "rankenv-" + TICKET_ID_LENGTH]; /* of the launch */
    struct chain chain;
    struct env *env; /* this process's, without our hooks: the maps now travel with the job */
    Step__Map *maps[CHAIN_MOST_MAPS + 2];
    size_t count;
    unsigned needs;     /* enum map_need */
    bool wants_started; /* somebody must hear that the ranks run */
    struct arena arena;
};

/* Release them after a failure too. */
int layers_gather(struct layers *layers, const struct plan *plan, struct error *error);
void layers_release(struct layers *layers);

/* Warns of scopes that no rank is in, and sends receipts for the maps in force. `arg` is the
 * layers. */
void layers_on_started(void *arg, const Step__Started *started, struct printer *printer);
