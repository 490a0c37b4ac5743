/* Counts each user's maps, bytes and connections, and checks them against the site's quotas. A
 * private daemon counts too, but has no quotas. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "proto/util/error.h"

enum resource {
    RESOURCE_MAPS,
    RESOURCE_BYTES,
    RESOURCE_CONNECTIONS,
    RESOURCE_COUNT,
};

/* Sets the limit for each user; 0 means none. */
void quota_set(enum resource resource, uint64_t quota);
/* Returns 0 if the user may have `more` on top, or -1 with an error that names the setting. */
int quota_check(uid_t user, enum resource resource, uint64_t more, struct error *error);
/* Records use, or with a negative change its end. It doesn't check the quota. */
void quota_charge(uid_t user, enum resource resource, int64_t change);

/* Returns the use by all users together. */
uint64_t quota_total(enum resource resource);
/* Returns how many users have anything charged. */
uint64_t quota_users(void);
