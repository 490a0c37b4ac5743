/* The PMIx calls of rankenv-pmix. Whatever fails here tells the daemon and ends the process. */
#pragma once

#include "proto/wire/post.pb-c.h"
#include "proto/wire/prrte_server.h"

/* Waits for as long as the server lives and doesn't answer. */
void tool_attach(const struct prrte_server *server);
/* Refuses a server that our lookups would harm. */
void tool_check_store(void);
/* Never waits. Orders reach the server in the order in which they come. */
void tool_do(const Wire__Post *order);
/* Before 6.0, libpmix queues a lookup's answer from PRRTE's thread, with no lock. If its own thread
 * is just finishing another reply, the answer stays queued until the next one. This causes one. */
void tool_nudge(void);
/* Unpublishes what was sent before the previous sweep: whoever was to read it has, or has gone. */
void tool_sweep(void);
/* Takes all that is ours out of the server, and detaches. */
void tool_leave(void);
