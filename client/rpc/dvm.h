/* The client's part in the PMIx transport: finding a running PRRTE DVM, and telling this node's
 * daemon which PMIx server it may use. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/wire/prrte_server.h"

/* The folder in which a PRRTE started with this environment makes its session folder. */
const char *dvm_folder(const struct env *env);
/* Whether a DVM of this user's runs on this node. `server` gets one of them. */
bool dvm_find(const struct env *env, struct prrte_server *server);

/* The way that a map published now would prefer: TCP or PMIX. `wanted` is the user's choice. */
Wire__Transport dvm_transport(Wire__Transport wanted, const struct env *env);

/* These lead to nothing unless a map can travel by PMIx, and they never fail: whoever then can't
 * reach the map says why. */

/* In the process that is about to become mpirun, prterun or prun. */
void dvm_announce_launcher(const char *ticket, const struct env *env);
/* Before `daemon` is asked about the ticket's map, in case PRRTE started this process. */
void dvm_announce_parent(struct daemon *daemon, const struct ticket *ticket, const struct env *env);
