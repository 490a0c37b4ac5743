/* The client's part in the PMIx transport. It finds a running PRRTE DVM (the daemons that `prte`
 * leaves on a set of nodes), and tells this node's rankenvd which PMIx server it may use. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/wire/prrte_server.h"

/* Returns the folder in which a PRRTE started with this environment makes its session folder. The
 * string lives as long as `env`. */
const char *dvm_folder(const struct env *env);
/* Whether a DVM of this user's runs on this node. `server` gets one of them. */
bool dvm_find(const struct env *env, struct prrte_server *server);

/* Returns the transport that a map published now would prefer, TCP or PMIX. `wanted` is the user's
 * choice, which may be AUTO. */
Wire__Transport dvm_transport(Wire__Transport wanted, const struct env *env);

/* The next two offer a PMIx server to the daemon, which matters only for a map that can travel by
 * PMIx. They report no failure, since whoever then can't reach the map says why. */

/* Call it in the process that is about to exec mpirun, prterun or prun. */
void dvm_announce_launcher(const char *ticket, const struct env *env);
/* Call it before `daemon` is asked about the ticket's map, in case PRRTE started this process. */
void dvm_announce_parent(struct daemon *daemon, const struct ticket *ticket, const struct env *env);
