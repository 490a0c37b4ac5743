/* The steps' part in finding RANKENV_ROOT_ADDR (proto/hosts/probe.h), between the wiring and the
 * job. The CLI leads it in two rounds:
 *
 *     listen down, offer up from rank 0's step, offer down to all, root_addr up from that step */
#pragma once

#include "daemon/step/overlay/overlay.h"

struct root_address;

struct root_address *root_address_create(struct tree *tree);
/* Takes a `listen` or an `offer` from the parent. */
void root_address_take(struct root_address *search, const struct arrival *arrival);
/* Closes its sockets, when the job begins or the launch is given up. */
void root_address_stop(struct root_address *search);
