/* The process that stays outside a container and acts for the hooks inside, as
 * client/rpc/broker.h describes. */
#pragma once

#include <sys/types.h>

#include "proto/map/map.h"
#include "proto/util/env.h"

enum {
    BROKER_NAME_SIZE = MAP_ID_LENGTH + 1
};

/* Forks a broker that ends soon after the process `owner`, and gives its name. `outside` is the
 * environment of the runtime's caller. Returns 0 or -1. */
int broker_start(const struct env *outside, pid_t owner, char name[BROKER_NAME_SIZE],
                 struct error *error);
