/* Serves maps that are published elsewhere, to this node's ranks and to daemons below this one.
 * Each launch is asked about once, so that its version is the publisher's choice and a withdrawn
 * map is not served, but a version's rules cross the network once. Receipts that arrive while a
 * report is on its way go up together in the next. Copies are kept for each user apart. */
#pragma once

#include "daemon/core/request.h"
#include "proto/wire/ticket.h"

void relay_pull(struct request *request, const struct ticket *ticket);
void relay_report(struct request *request, const struct ticket *ticket);
void relay_await(struct request *request, const struct ticket *ticket);
/* Passes an owner's request on as it is. */
void relay_forward(struct request *request, const struct ticket *ticket);
