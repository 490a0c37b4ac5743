/* Starts daemons on other hosts: with srun, or over ssh as a tree, in which each new daemon
 * starts those below it. Their reports are passed up the leash that the order came on. When that
 * closes, so do the leashes of the daemons below. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/step/bootstrap_report.h"
#include "proto/wire/message.h"

struct bootstrap;

/* Reports go to `up`, which must last until bootstrap_end. The order is not kept. */
struct bootstrap *bootstrap_start(const Wire__Bootstrap *order, struct bufferevent *up);
/* `ended`, which may be NULL, is called once every ssh or srun has. `boot` may be NULL. */
void bootstrap_end(struct bootstrap *bootstrap, void (*ended)(void *arg), void *arg);
/* Whether some srun that rankenv up started still runs. */
bool bootstrap_holds_slurm_step(void);

void bootstrap_send_report(struct bufferevent *up, const struct bootstrap_report *report);
