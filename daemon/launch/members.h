/* The daemons that rankenv up keeps running, as this one knows them. While it is one of them it
 * stays, keeps steps warm, and takes maps by way of the others. */
#pragma once

#include "daemon/core/connection.h"

bool members_are_up(void);
/* Empty while none are up. */
Wire__Roster *members_roster(void);

/* For a daemon that was started to be a member: its contact, and what to do once it no longer is.
 */
void members_await(const char *contact, void (*dismissed)(void));

/* The step that held the other members has ended, as it does with its job. */
void members_lose_slurm_step(void);

void members_muster(struct request *request, const Wire__Roster *recruits);
void members_dismiss(struct request *request);
void members_take_spread(struct request *request, const Wire__Spread *order);
void members_vouch(struct request *request, const char *contact);
