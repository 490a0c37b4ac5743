/* What launch, up and down ask of the user's private daemon on this node. All of it blocks. */
#pragma once

#include "client/cli/launch/node_options.h"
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
