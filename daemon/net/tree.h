/* The tree along which maps travel: the site's peers, or the daemons of `rankenv up`.
 *
 * There is only a list of members, which is read as a tree with a map's origin at its root. With no
 * members, every map comes straight from its origin. A member is found by its host name, with or
 * without the domain. */
#pragma once

#include "proto/wire/ticket.h"

struct tree_member {
    const char *host;
    const char *contact; /* NULL for a site daemon, which is reached in the way that this one is */
};

/* Replaces the members with a copy of these. Every daemon must be given them in the same order. */
void tree_set_members(const struct tree_member *members, size_t count, size_t fanout);
bool tree_has(const char *host);

/* Gives the daemon to ask for a map of `origin`: the nearest ancestor that isn't marked down, or
 * with `direct` the origin whatever the tree. Returns 1 for an ancestor, 0 for the origin itself,
 * or -1 if it can't be dialled, as when it isn't among a site daemon's peers. */
int tree_next_hop(const struct contact *origin, bool direct, struct contact *hop,
                  struct error *error);
/* Has tree_next_hop pass over this member for a while. */
void tree_mark_down(const char *host);
