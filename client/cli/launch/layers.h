/* The maps of a native launch: those already in force, outermost first, and then its own. */
#pragma once

#include "client/cli/launch/plan.h"
#include "client/cli/launch/printer.h"
#include "proto/wire/ticket.h"

struct layers {
    const struct plan *plan;
    char name[sizeof "rankenv-" + TICKET_ID_LENGTH]; /* of the launch */
    Step__Map **maps;
    size_t count;
    unsigned needs;     /* enum map_need */
    bool wants_started; /* somebody must hear that the ranks run */
    struct arena arena;
};

/* Also takes our hooks out of this process's environment, since the maps now travel with the job.
 */
int layers_gather(struct layers *layers, const struct plan *plan, struct error *error);
void layers_release(struct layers *layers);

/* Warns of scopes that no rank is in, and sends receipts for the maps in force. `arg` is the
 * layers. */
void layers_on_started(void *arg, const Step__Started *started, struct printer *printer);
