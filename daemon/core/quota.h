/* What each user has of this daemon, against the quotas. A private daemon has no quotas. */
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

/* 0 for no quota. */
void quota_set(enum resource resource, uint64_t quota);
/* Returns -1, and names the setting, if the user may not have `more` more. */
int quota_check(uid_t user, enum resource resource, uint64_t more, struct error *error);
void quota_charge(uid_t user, enum resource resource, int64_t change);

uint64_t quota_total(enum resource resource);
uint64_t quota_users(void);
