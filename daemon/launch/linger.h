/* Keeps the daemons that a launch has started in a Slurm job, for the launches after it.
 *
 * A launch always asks for a bootstrap. If one that it could not tell from its own is running, it
 * is sent that one's reports, and no srun is started. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/wire/message.h"

/* Serves an order that has a `linger_ms`, and takes the client's control socket. */
void linger_serve(const Wire__Bootstrap *order, struct bufferevent *control_socket);
/* Ends the lingering daemons, each set as soon as no launch uses it. */
void linger_end_all(void);
/* Whether an srun that has been told to end still runs. */
bool linger_is_ending(void);
