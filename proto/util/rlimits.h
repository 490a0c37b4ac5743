/* Resource limits, as they pass from a caller to the daemon that it starts, and on to native ranks.
 *
 * Some soft limits are *propagated*: each launch gives its ranks those of its own caller. All the
 * others, and every hard limit, are inherited from whoever started the daemon. So is the
 * *standing* that nice, chrt, ionice, choom and setpriv lower, which few can raise again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

enum {
    RLIMITS_OF_RESOURCES = 2 * RLIMIT_NLIMITS,
    RLIMITS_OF_STANDING = 5,
    RLIMITS_COUNT = RLIMITS_OF_RESOURCES + RLIMITS_OF_STANDING,
};

bool rlimits_is_propagated(int resource);

/* The limits that a daemon which this process starts would hand on to every rank: a hard and a soft
 * one for each resource, and then its standing. A propagated soft limit reads as 0. For all of
 * them, less is worse. */
void rlimits_read_inherited(uint64_t limits[RLIMITS_COUNT]);

/* Raises the propagated soft limits, so that a daemon doesn't die of its first caller's. */
void rlimits_raise_propagated(void);
