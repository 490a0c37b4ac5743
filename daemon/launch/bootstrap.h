/* Starts daemons on other hosts: with srun, or over ssh as a tree, in which each new daemon
 * starts those below it. Their reports are passed up the leash that the order came on. When that
 * closes, so do the leashes of the daemons below. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/step/bootstrap_report.h"
#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

struct bootstrap;

/* Reports go to `up`, which must last until bootstrap_end. The order is not kept. */
struct bootstrap *bootstrap_start(const Wire__Bootstrap *order, struct bufferevent *up);
/* `ended`, which may be NULL, is called once every ssh or srun has. `boot` may be NULL. */
void bootstrap_end(struct bootstrap *bootstrap, void (*ended)(void *arg), void *arg);
/* Whether some srun that rankenv up started still runs. */
bool bootstrap_holds_slurm_step(void);

void bootstrap_send_report(struct bufferevent *up, const struct bootstrap_report *report);

/* How the daemons of a launch, or of rankenv up, prove themselves, and where they listen. */

/* On the head, which alone may create the key file: turns the user's wish into what every node is
 * to use. The fingerprint then points into `offer`. */
int access_settle(Wire__Access *access, struct contact *offer, struct error *error);

/* Opens this daemon's port. It waits up to `timeout_ms` for a key file that `access` names. */
int access_listen(const Wire__Access *access, int64_t timeout_ms, char contact[TICKET_TEXT_SIZE],
                  struct error *error);
