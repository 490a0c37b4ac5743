/* What a map's last status says about the command that was run with it. */
#pragma once

#include "proto/map/map.h"
#include "proto/wire/message.h"

/* Returns -1, and says who went without, if a launch fell short. */
int delivery_check_launches(const Wire__Status *status, struct error *error);
/* Returns -1 if no rank at all took the map. */
int delivery_check_any(const Wire__Status *status, const char *command, bool is_launcher,
                       struct error *error);

/* Warns of each scope of `map` that matched no rank, going by the bits in `matched`. */
void delivery_warn_of_scopes(const struct map *map, const ProtobufCBinaryData *matched);
