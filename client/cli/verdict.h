/* What a map's last status says about the command that was run with it. */
#pragma once

#include "proto/map/map.h"
#include "proto/wire/message.h"

/* Returns -1, and says who went without, unless all ranks of at least one launch took the map and
 * no launch fell short. */
int verdict_check(const Wire__Status *status, const char *command, struct error *error);

/* The same, but content if there was no launch. */
int verdict_check_launches(const Wire__Status *status, struct error *error);

/* Warns of each scope of `map` that matched no rank, going by the bits in `matched`. */
void verdict_warn_of_scopes(const struct map *map, const ProtobufCBinaryData *matched);
