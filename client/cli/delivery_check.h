/* Checks, from a map's last status, that it reached the ranks that it was meant for. A launcher can
 * exit 0 although some ranks never ran our hook, and only their missing receipts show it. */
#pragma once

#include "proto/map/map.h"
#include "proto/wire/message.h"

/* Returns 0 if every rank of every launch took the map. Otherwise returns -1, and names the ranks
 * or hosts that didn't in the first such launch. */
int delivery_check_launches(const Wire__Status *status, struct error *error);
/* Returns 0, or -1 if no rank at all took the map. The other arguments only word the message. */
int delivery_check_any_rank(const Wire__Status *status, const char *command, bool is_launcher,
                            struct error *error);
/* Prints a warning for each scope of `map` whose number is not in the bit set `matched`. */
void delivery_check_scopes(const struct map *map, const ProtobufCBinaryData *matched);
