/* How two daemons come by the same TLS key, and learn each other's uid. With MUNGE the dialler
 * makes a fresh key that only the uid it expects can decode. With the key file, knowing it is the
 * proof. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/net/keyfile.h"
#include "proto/wire/message.h"

int credential_try_munge(struct error *error);

/* Says in the contact which of the two this daemon takes, creating the key file if it must. */
int credential_offer(Wire__Auth auth, struct contact *contact, struct error *error);

/* The dialler's side. Gives the key, and a MUNGE credential to free unless the key file is to be
 * used. On failure errno is ENOENT if waiting may help. */
int credential_make(const struct contact *contact, struct key *key, char **credential,
                    struct error *error);
/* The listener's side. MUNGE refuses a replay, so call it once for each hello. */
int credential_accept(const Wire__Hello *hello, struct key *key, uid_t *peer, struct error *error);
