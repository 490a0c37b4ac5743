/* The work of rankenv run. launch --via uses it too, for the command that it has composed. */
#pragma once

#include "proto/map/map.h"
#include "proto/util/env.h"
#include "proto/wire/message.h"

/* Everything in it is borrowed. */
struct run {
    const struct map *map;
    char **argv;
    const struct env *env; /* the command's, without the hooks; NULL for our own */
    Wire__Transport transport;
    const char *record; /* the file of --record, or NULL */
    bool allow_missing;
    bool is_launcher; /* treat the command as a launcher, whatever its name */
    bool is_verb; /* argv[0] is also a verb, which the message says if there is no such program */
};

/* Publishes the map, runs the command with the hooks on, withdraws the map and checks the receipts.
 * It prints what went wrong, and returns the exit status. If Ctrl-C killed the command, it kills
 * this process too. Afterwards stdin and stdout are closed, since the command took them over. */
int run_command(const struct run *run);
