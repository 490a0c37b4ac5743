/* The daemons that `rankenv up` keeps running, as this one knows them.
 *
 * The first member is the leader, on the node where `up` ran, and every change is broadcast to all.
 * While this daemon is a member it doesn't end when idle, keeps a step ready, and gets maps by way
 * of the other members. */
#pragma once

#include "daemon/core/connection.h"

/* Returns whether this daemon is a member. */
bool membership_is_up(void);

/* Returns the leader's contact, or NULL if this daemon is the leader or no member. */
const char *membership_other_leader(void);

/* For a daemon that was started to be a member. `contact`, which is copied, is what the others will
 * know it by. `on_leave` is called when it is a member no longer. */
void membership_prepare(const char *contact, void (*on_leave)(void));

/* Each of these answers one request of launch.proto, at once or later. The first three are for
 * clients, and the others for daemons. */
void membership_describe(struct request *request);
void membership_join(struct request *request);
void membership_shut_down(struct request *request);
void membership_receive_broadcast(struct request *request);
void membership_answer_check(struct request *request);
