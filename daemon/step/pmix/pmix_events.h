/* PMIx's events. libpmix gives a rank's event to the ranks of its own node, and we carry it to the
 * other nodes and jobs that are in its range. */
#pragma once

#include <pmix_server.h>

#include "proto/step/message.h"

void pmix_events_fill(pmix_server_module_t *module);
/* Gives this node's ranks an event from elsewhere, or the news of a rank's death. */
void pmix_events_deliver(const Step__Event *event);
/* Returns the code by which the other ranks are told of a death. */
int pmix_events_death_code(bool by_signal, bool was_connected);
