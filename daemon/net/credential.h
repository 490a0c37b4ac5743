/* How two daemons come by the same TLS key, and learn each other's uid.
 *
 * With MUNGE, the dialler makes a fresh key that only the uid it expects can decode. With the key
 * file, knowing the key is the proof. libmunge blocks for many seconds if munged hangs, so only
 * workers call it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/net/keyfile.h"
#include "proto/wire/message.h"

/* Returns 0 if munged gives credentials, or -1. Call it on the loop. If munged is slow, this waits
 * briefly and then goes by its previous answer; see worker_query_latest. */
int credential_try_munge(struct error *error);

/* Says in the contact which of the two ways this daemon accepts, and creates the key file if it
 * must. Returns -1 if the wanted way doesn't work. It waits as credential_try_munge and
 * keyfile_ensure do. */
int credential_offer(Wire__Auth auth, struct contact *contact, struct error *error);

struct credential {
    struct key key;
    char *munge_text; /* for the dialler to send; NULL with the key file */
    uid_t peer;       /* for the listener: the dialler's uid */
};

struct credential_task;

/* Is called once, from the loop, unless the task is cancelled first. Both pointers are valid during
 * the call, and the task is freed after it. On failure `credential` is NULL, and the error's code
 * is ERROR_NOT_YET if waiting may help, or else ERROR_AUTHENTICATION. */
typedef void credential_done(void *arg, const struct credential *credential,
                             const struct error *error);
/* Is called at most once before that, if munged is slow to answer. The task goes on. */
typedef void credential_delayed(void *arg, const struct error *delay);

/* The dialler's side. It uses MUNGE if the contact offers that and it works, or else the key file.
 */
struct credential_task *credential_make(const struct contact *contact, credential_done *done,
                                        credential_delayed *delayed, void *arg);
/* The listener's side. MUNGE refuses a replay, so call it once for each Hello. */
struct credential_task *credential_check(const Wire__Hello *hello, credential_done *done,
                                         credential_delayed *delayed, void *arg);
/* No callback comes after this. The task may be NULL. */
void credential_cancel(struct credential_task *task);
