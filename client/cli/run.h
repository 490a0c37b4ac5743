/* rankenv run, for the verbs that end up calling a launcher too. */
#pragma once

#include "proto/map/map.h"
#include "proto/util/env.h"
#include "proto/wire/message.h"

struct run {
    const struct map *map;
    char **argv;
    const struct env *env; /* the command's, before the hooks; NULL for our own */
    Wire__Transport transport;
    bool allow_missing;
    bool is_launcher; /* whatever its name */
};

/* Publishes the map, runs the command with the hooks on, withdraws the map and checks the receipts.
 * Returns the exit status, having said what went wrong. Stdin and stdout go to the command. */
int run_command(const struct run *run);
