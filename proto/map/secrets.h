/* Which variables' values must not be shown. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"

/* Adds the map's secret globs to `secrets`, and then the variables that its templates build from
 * a secret. For maps that apply together, call it on each, outermost first, and then once more. */
void map_collect_secrets(const struct map *map, struct globs *secrets);
