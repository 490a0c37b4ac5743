/* Starts daemons on other hosts: with srun, or over ssh as a tree, in which each new daemon
 * starts those below it. Their reports are passed up the leash that the order came on. When that
 * closes, so do the leashes of the daemons below. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/launch/report.h"
#include "proto/wire/message.h"

struct boot;

/* Reports go to `up`, which must last until boot_end. The order is not kept. */
struct boot *boot_start(const Wire__Boot *order, struct bufferevent *up);
/* `ended`, which may be NULL, is called once every ssh or srun has. `boot` may be NULL. */
void boot_end(struct boot *boot, void (*ended)(void *arg), void *arg);
/* Whether some srun that rankenv up started still runs. */
bool boot_holds_slurm_step(void);

void boot_report(struct bufferevent *up, const struct report *report);
