/* Checks each transport between nodes. The head publishes one empty map for each, which tries its
 * half, and the other nodes try theirs by fetching those maps. */
#pragma once

#include "client/cli/doctor/checks.h"

/* On the head: fills in doctor->trial_maps, the site daemon's only if `use_site`. Returns whether
 * any map could be published. If that makes a key file, interrupts are deferred from then on. */
bool transport_check_publish(struct doctor *doctor, bool use_site);
/* On another node. `tickets` has a word for each trial_transport, "-" where there is no map. */
void transport_check_fetch(struct doctor *doctor, char **tickets);
/* On the head, once the launchers have been tried: says which transport maps take. */
void transport_check_report(struct doctor *doctor);
/* On the head: withdraws the maps, and removes a key file that was made for them. */
void transport_check_clean_up(struct doctor *doctor);
