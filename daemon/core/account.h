/* What each user has of this daemon, against the quotas. A private daemon has no quotas. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "proto/base/error.h"

enum resource {
    RESOURCE_MAPS,
    RESOURCE_BYTES,
    RESOURCE_CONNECTIONS,
    RESOURCE_COUNT,
};

/* 0 for no quota. */
void account_set_quota(enum resource resource, uint64_t quota);
/* Returns -1, and names the setting, if the user may not have `more` more. */
int account_check(uid_t user, enum resource resource, uint64_t more, struct error *error);
void account_charge(uid_t user, enum resource resource, int64_t change);

uint64_t account_total(enum resource resource);
uint64_t account_users(void);
