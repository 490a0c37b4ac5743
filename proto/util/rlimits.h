/* Resource limits, as they pass from a caller to the daemon that it starts, and on to native ranks.
 *
 * Some soft limits are *propagated*: each launch gives its ranks those of its own caller. All the
 * other soft limits, and every hard limit, are inherited from whoever started the daemon. So are
 * the priorities and privileges that nice, chrt, ionice, choom and setpriv lower, which an ordinary
 * user can seldom raise again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

enum {
    RLIMITS_RESOURCE_COUNT = 2 * RLIMIT_NLIMITS, /* a hard and a soft limit for each resource */
    RLIMITS_PRIORITY_COUNT = 5,
    RLIMITS_COUNT = RLIMITS_RESOURCE_COUNT + RLIMITS_PRIORITY_COUNT,
};

bool rlimits_is_propagated(int resource);

/* Gives what a daemon that this process starts would hand on to every rank: first the resource
 * limits, and then the priorities. A propagated soft limit reads as 0. For every one of these
 * numbers, less is more restrictive. */
void rlimits_read_inherited(uint64_t limits[RLIMITS_COUNT]);

/* Raises the propagated soft limits, so that a daemon isn't killed by those of its first caller. */
void rlimits_raise_propagated(void);
