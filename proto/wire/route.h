/* The tree that daemons form for a map. Its members are numbered alike on every node, and its root
 * is whichever of them published the map, so no message is spent on building it. */
#pragma once

#include <stddef.h>

enum {
    ROUTE_DEFAULT_FANOUT = 32,
};

/* The member that `self` asks. The root is its own parent. `fanout` is at least 2. */
size_t route_parent(size_t self, size_t root, size_t members, size_t fanout);
