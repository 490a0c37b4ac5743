/* The requests that an owner makes about published maps.
 *
 * A result lives in the arena that is passed in, and NULL means failure. `env` is the caller's
 * environment, which names its job, its outer map and its settings. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/map/map.h"

/* In a shell, the tickets that it carried before its current one, latest first. */
#define EARLIER_TICKETS_VARIABLE "RANKENV_EARLIER_TICKETS"

/* Lists the user's maps in every daemon of this node, oldest first. Root gets all the site's. */
const Wire__Listing *maps_list(struct arena *arena, struct error *error);

/* One published map, and a client of the daemon to ask about it. */
struct map_handle {
    char ticket[TICKET_TEXT_SIZE];
    struct daemon daemon;
};

/* `name` is a ticket, a name, an id, or NULL for the map that `env` carries. Names and ids are
 * known on the node that published them, and wherever their map is carried. Returns 0 or -1. The
 * caller closes handle->daemon, which is safe after a failure too. */
int maps_open(struct map_handle *handle, const char *name, const struct env *env,
              struct error *error);

/* Returns the current rules. */
const Wire__Contents *maps_fetch(struct map_handle *handle, struct arena *arena,
                                 struct error *error);
/* Returns the launches and their receipts. */
const Wire__Status *maps_inspect(struct map_handle *handle, struct arena *arena,
                                 struct error *error);
/* Ends the map, and returns its last status. */
const Wire__Status *maps_withdraw(struct map_handle *handle, struct arena *arena,
                                  struct error *error);
/* Makes `map` the next version. Fails, with handle->daemon.cause STALE, unless `base_version` is
 * still the current one. */
const Wire__Summary *maps_replace(struct map_handle *handle, const struct map *map,
                                  uint32_t base_version, struct arena *arena, struct error *error);
/* Replaces whatever version is current. */
const Wire__Summary *maps_overwrite(struct map_handle *handle, const struct map *map,
                                    struct arena *arena, struct error *error);
/* Adds rules to whatever version is current. Unless `result` is NULL, *result gets the whole new
 * map, for the caller to destroy. */
const Wire__Summary *maps_extend(struct map_handle *handle, const struct map *more,
                                 struct map **result, struct arena *arena, struct error *error);
