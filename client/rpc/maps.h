/* What an owner does with published maps. Results live in the arena; NULL means failure. `env` is
 * the caller's environment, which names its job, its outer map and its settings. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/map/map.h"

#define TICKET_VARIABLE "RANKENV_TICKET"
/* In a shell: the tickets that it carried before that one, latest first. */
#define EARLIER_TICKETS_VARIABLE "RANKENV_EARLIER_TICKETS"

/* The user's maps in every daemon of this node, oldest first; for root, all the site's. */
const Wire__Listing *maps_list(struct arena *arena, struct error *error);

/* One published map. */
struct map_handle {
    char ticket[TICKET_TEXT_SIZE];
    struct daemon daemon;
};

/* `name` is a ticket, a name, an id, or NULL for the map that `env` carries. Names and ids are
 * known on the node that published them, and wherever their map is carried. Close its daemon. */
int maps_open(struct map_handle *handle, const char *name, const struct env *env,
              struct error *error);

const Wire__Contents *maps_fetch(struct map_handle *handle, struct arena *arena,
                                 struct error *error);
const Wire__Status *maps_inspect(struct map_handle *handle, struct arena *arena,
                                 struct error *error);
/* Returns its last status. */
const Wire__Status *maps_withdraw(struct map_handle *handle, struct arena *arena,
                                  struct error *error);
/* Fails, with the daemon's cause STALE, unless `base_version` is still the current one. */
const Wire__Summary *maps_replace(struct map_handle *handle, const struct map *map,
                                  uint32_t base_version, struct arena *arena, struct error *error);
/* Replaces whatever version is current. */
const Wire__Summary *maps_overwrite(struct map_handle *handle, const struct map *map,
                                    struct arena *arena, struct error *error);
/* Adds rules to whatever version is current. *result, if asked for, gets the whole new map. */
const Wire__Summary *maps_extend(struct map_handle *handle, const struct map *more,
                                 struct map **result, struct arena *arena, struct error *error);
