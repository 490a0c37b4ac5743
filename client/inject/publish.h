/* Publishes a map on top of those that are in force. */
#pragma once

#include "client/rpc/maps.h"

struct publication {
    const char *name; /* may be NULL */
    uint32_t ttl_seconds;
    bool held;       /* the map ends when *daemon is closed, and failed ranks are reported there */
    pid_t ends_with; /* a process of this node; 0 for the batch job's script, if there is one */
    Wire__Transport transport;
    const char *record; /* the file of --record, or NULL; it is for the caller to act on */
};

/* Publishes to the site daemon if one answers, else to the user's own. The map that `env` already
 * carries becomes the outer one. Returns the new map's summary, which lives in `arena`, or NULL.
 * Either way the caller closes *daemon. */
const Wire__Summary *maps_publish(struct daemon *daemon, const struct map *map,
                                  const struct publication *publication, const struct env *env,
                                  struct arena *arena, struct error *error);
