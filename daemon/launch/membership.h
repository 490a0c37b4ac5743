/* The daemons that rankenv up keeps running, as this one knows them. While it is one of them it
 * stays, keeps steps warm, and takes maps by way of the others. */
#pragma once

#include "daemon/core/connection.h"

bool membership_is_up(void);
/* Empty while none are up. */
Wire__Membership *membership_get(void);

/* For a daemon that was started to be a member: its contact, and what to do once it no longer is.
 */
void membership_await(const char *contact, void (*dismissed)(void));

/* The step that held the other members has ended, as it does with its job. */
void membership_lose_slurm_step(void);

void membership_join(struct request *request, const Wire__Membership *new_members);
void membership_shut_down(struct request *request);
void membership_take_broadcast(struct request *request, const Wire__Broadcast *order);
void membership_vouch(struct request *request, const char *contact);
