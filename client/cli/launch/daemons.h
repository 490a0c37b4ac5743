/* The user's private daemons on the hosts of a native launch: finding those that rankenv up has
 * left running, starting the missing ones, and ending them.
 *
 * Every request goes to one daemon on this node, and blocks. A daemon is "up" if it has a
 * membership list, either as its leader or as a member where rankenv up ran on another node. The
 * nearest such daemon that suits this process is used: one that lasts at least as long as this
 * process's step, and has no lower resource limit. If there is none, this process's own private
 * daemon is used, and started if need be. */
#pragma once

#include "client/cli/launch/node_options.h"
#include "proto/util/table.h"
#include "proto/wire/launch_control.h"

/* The daemons that can take ranks. A zeroed struct has none. */
struct daemons {
    struct table contacts; /* by host name */
    uint32_t fanout;       /* that rankenv up was given; 0 if none are up */
    struct arena arena;
};

void daemons_release(struct daemons *daemons);
/* Returns the contact of the host's daemon, which `daemons` owns, or NULL. */
const char *daemons_contact(const struct daemons *daemons, const char *host);
/* Adds to `missing` the hosts that have no daemon, but for the one at index `head_node`, which
 * needs none. Returns 0 or -1. */
int daemons_list_missing(const struct daemons *daemons, const struct hosts *hosts,
                         uint32_t head_node, struct hosts *missing, struct error *error);

/* The next four put the daemons that are up into `daemons`, in place of what was there. */

/* Returns whether any are up. It starts nothing. */
bool daemons_are_up(struct daemons *daemons);
/* Returns a stream to a step on this node, for the caller to close, or -1. */
int daemons_open_step(struct daemons *daemons, struct error *error);
/* Has the dead ones taken off the membership list. Returns 0 or -1. */
int daemons_drop_dead(struct daemons *daemons, struct error *error);
/* The same, but it also adds the daemons that daemons_bootstrap has started on `hosts`, which may
 * be none. They then stay until rankenv down. */
int daemons_join(struct daemons *daemons, const struct hosts *hosts,
                 const struct node_options *node_options, struct error *error);

/* Returns a stream to the exchange of those daemons, for the caller to close, or -1. */
int daemons_open_exchange(struct error *error);
/* Adds to `daemons` those that `other` has on these hosts. */
void daemons_copy(struct daemons *daemons, const struct daemons *other, const struct hosts *hosts);

/* Starts a daemon on each host, and adds it to `daemons`. Returns a socket that keeps them running
 * until the caller closes it, or -1. `may_stay` is for daemons that will be joined. Without it,
 * and if node_options_linger_ms isn't 0, they may be an earlier launch's. */
int daemons_bootstrap(struct daemons *daemons, const struct hosts *hosts,
                      const struct node_options *node_options, bool may_stay, struct error *error);

/* Appends the uint64_t scopes of this node's daemons that were brought up in this process's step,
 * whether or not they suit it. If there are none, it gives those of the job around the step.
 * `lingering` gets those that may have lingering daemons instead. */
void daemons_list_up(struct buffer *scopes, struct buffer *lingering);
/* Ends the daemon of that scope and all its fellow members. Returns a membership in the arena, in
 * which `missing` lists those that didn't answer, or NULL. */
const Wire__Membership *daemons_shut_down(uint64_t scope, struct arena *arena, struct error *error);
