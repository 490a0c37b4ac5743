/* Serves maps that are published elsewhere, to this node's ranks and to the daemons below this one.
 *
 * The relay asks upstream once for each launch, so that the publisher chooses the launch's version
 * and a withdrawn map is not served. The rules of a version cross the network only once, though.
 * Receipts that arrive while a report is on its way go up together in the next. Nothing is shared
 * between users, since only the publisher can say who may have a map. */
#pragma once

#include "daemon/core/connection.h"
#include "proto/wire/ticket.h"

/* Each of these answers the request, at once or later. `ticket` is the one in the request, parsed,
 * and need only last for the call. */
void relay_pull(struct request *request, const struct ticket *ticket);
void relay_report(struct request *request, const struct ticket *ticket);
void relay_await(struct request *request, const struct ticket *ticket);
/* Passes an owner's request on as it is, and the answer back. */
void relay_forward(struct request *request, const struct ticket *ticket);

/* How many maps the relay has an entry for. A map counts once for each user who asked for it. */
size_t relay_map_count(void);
