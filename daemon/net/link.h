/* A link is an authenticated, encrypted stream of frames between two daemons, over TCP or PMIx. */
#pragma once

#include "daemon/net/transport.h"

/* Makes this daemon reachable, and fills in the contact that says how. `reach` may be NULL for the
 * defaults. Returns 0 if any transport works, or -1. It may wait briefly, as credential_offer does.
 */
int link_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
/* Tries the contact's transports in their order, each as soon as the one before has failed or is
 * slow. The first to get through wins. The contact is copied, and the dial can't be cancelled. */
void link_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
               void *arg);
/* Returns whether dialling this contact could reach nobody but this daemon. */
bool link_is_self(const struct contact *contact);
