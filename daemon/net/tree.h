/* The daemons that stay up, and this one's place among them. With no members, every map comes
 * straight from where it is published. */
#pragma once

#include "proto/wire/ticket.h"

struct tree_member {
    const char *host;
    const char *contact; /* NULL for a site daemon, which is reached as this one is */
};

/* Copies the members, which every daemon must be given in the same order. */
void tree_set_members(const struct tree_member *members, size_t count, size_t fanout);

/* Whom to ask for a map of `origin`: the nearest ancestor that hasn't failed lately. Returns 1 for
 * an ancestor, 0 for the origin itself, or -1 if a site daemon may not dial it. `direct` asks for
 * the origin whatever the tree. */
int tree_next_hop(const struct contact *origin, bool direct, struct contact *hop,
                  struct error *error);
bool tree_has(const char *host);
/* Passes over this member for a while. */
void tree_mark_down(const char *host);
