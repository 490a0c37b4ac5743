#include "daemon/core/account.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/node.h"
#include "proto/base/program.h"
#include "proto/base/table.h"

enum {
    KEY_SIZE = 12
};

struct account {
    char key[KEY_SIZE];
    uint64_t used[RESOURCE_COUNT];
};

static const char *const settings[RESOURCE_COUNT] = {"max_maps_per_user", "max_bytes_per_user",
                                                     "max_connections_per_user"};
static struct table accounts;
static uint64_t quotas[RESOURCE_COUNT];
static uint64_t totals[RESOURCE_COUNT];

static struct account *find(uid_t user)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%u", user);
    return table_get(&accounts, key);
}

void account_set_quota(enum resource resource, uint64_t quota)
{
    quotas[resource] = quota;
}

int account_check(uid_t user, enum resource resource, uint64_t more, struct error *error)
{
    /* Other site daemons speak for many users, who are each charged for themselves. */
    if (!quotas[resource] || (resource == RESOURCE_CONNECTIONS && user == node.uid))
        return 0;
    const struct account *account = find(user);
    if ((account ? account->used[resource] : 0) + more <= quotas[resource])
        return 0;
    return error_set(error, "uid %u is at its quota on %s (%s = %" PRIu64 "); %s", user, node.host,
                     settings[resource], quotas[resource],
                     resource == RESOURCE_CONNECTIONS ? "try again" : "withdraw some maps");
}

void account_charge(uid_t user, enum resource resource, int64_t change)
{
    struct account *account = find(user);
    if (!account) {
        account = must_calloc(1, sizeof *account);
        snprintf(account->key, sizeof account->key, "%u", user);
        must_succeed(table_put(&accounts, account->key, account));
    }
    account->used[resource] += (uint64_t)change;
    totals[resource] += (uint64_t)change;
    for (int i = 0; i < RESOURCE_COUNT; i++)
        if (account->used[i])
            return;
    free(table_remove(&accounts, account->key));
}

uint64_t account_total(enum resource resource)
{
    return totals[resource];
}

uint64_t account_users(void)
{
    return accounts.count;
}
