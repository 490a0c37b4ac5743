/* The steps' part in finding RANKENV_ROOT_ADDR (proto/hosts/probe.h), after the overlay is built
 * and before the job comes. The CLI leads it in two rounds:
 *
 * 1. `listen` goes down. Rank 0's step opens a port, and sends up an `offer` of its addresses.
 * 2. The `offer` goes down to all. The other steps connect to each address, and rank 0's step sends
 *    up as `root_addr` one that they all reached. */
#pragma once

#include "daemon/step/overlay/overlay.h"

struct root_address;

/* It serves every launch of the step, and is never freed. */
struct root_address *root_address_create(struct overlay *overlay);
/* Acts on a `listen` or an `offer` from the parent. */
void root_address_handle(struct root_address *search, const struct channel_message *received);
/* Closes its sockets, when the job begins or the launch is given up. */
void root_address_stop(struct root_address *search);
