/* How the daemons of a launch, or of rankenv up, prove themselves, and where they listen. */
#pragma once

#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

/* On the head, which alone may create the key file: turns the user's wish into what every node is
 * to use. The fingerprint then points into `offer`. */
int access_settle(Wire__Access *access, struct contact *offer, struct error *error);

/* Opens this daemon's port. It waits up to `timeout_ms` for a key file that `access` names. */
int access_listen(const Wire__Access *access, int64_t timeout_ms, char contact[TICKET_TEXT_SIZE],
                  struct error *error);
