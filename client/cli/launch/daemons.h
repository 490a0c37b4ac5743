/* What launch, up and down ask of the user's private daemon on this node. All of it blocks. */
#pragma once

#include "client/cli/launch/node_options.h"
#include "proto/util/buffer.h"
#include "proto/util/rlimits.h"
#include "proto/util/table.h"
#include "proto/wire/launch_control.h"

/* The daemons that can take ranks, by host. A zeroed directory is empty. */
struct directory {
    struct arena arena;
    struct table contacts;
    uint32_t fanout; /* that rankenv up was given; 0 if none are up */
};

const char *directory_find(const struct directory *directory, const char *host);
/* Adds to `missing` the hosts that need a daemon: all that have none but host number `head`. */
int directory_list_missing(const struct directory *directory, const struct hosts *hosts,
                           uint32_t head, struct hosts *missing, struct error *error);
void directory_release(struct directory *directory);

/* Sends the request on a connection of its own, to the daemon that is up and fit for this process
 * (warm.h), or else to its own, which is started if need be. Puts the roster that answers it in the
 * directory, in place of what was there. Returns the connection, or -1. */
int daemons_ask(Wire__Message *request, struct directory *directory, struct error *error);

/* Ends the daemons that are up with that of `scope`. Returns who didn't answer, or NULL. */
const Wire__Membership *daemons_shut_down(uint64_t scope, struct arena *arena, struct error *error);

/* Has the daemons that are up take in the recruits, which may be none, and drop those that have
 * died. The directory gets those that are left. */
int daemons_join(Wire__Membership *new_members, struct directory *directory, struct error *error);

/* Fills in the directory if they are. It starts nothing. */
bool daemons_are_up(struct directory *directory);

/* Starts a daemon on each host and adds it to the directory. Returns their leash, or -1. */
int daemons_bootstrap(const struct hosts *hosts, const struct node_options *node_options,
                      bool may_stay, struct directory *directory, struct error *error);

/* From RANKENV_AUTH and RANKENV_PORTS. */
int daemons_access(Wire__Access *access, struct error *error);
/* Finds the daemons that rankenv up has left running. Each is a private daemon of this node that
 * has a roster: the one that founded it, or a member where up ran on another node. */

/* What this process would hand down to ranks if it ran rankenv up. `limits` is the storage. */
void warm_describe_caller(Wire__Heritage *heritage, uint64_t limits[RLIMITS_COUNT]);

/* Gives the scope of the nearest that is fit for this process's launches: it lasts at least as long
 * as this process's step, and has no lower resource limit. False if there is none. */
bool warm_find(uint64_t *scope);

/* Appends the uint64_t scopes of those that were brought up in this process's step, fit or not. If
 * there are none, it gives those of the job around the step. */
void warm_list(struct buffer *scopes);
