/* A user has an account only while something is charged to it. */
#include "daemon/core/quota.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/node.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

enum {
    UID_TEXT_SIZE = 12
};

struct account {
    char key[UID_TEXT_SIZE];
    uint64_t used[RESOURCE_COUNT];
};

static const char *const setting_names[RESOURCE_COUNT] = {"max_maps_per_user", "max_bytes_per_user",
                                                          "max_connections_per_user"};
static struct table accounts;
static uint64_t quotas[RESOURCE_COUNT];
static uint64_t totals[RESOURCE_COUNT];

static struct account *find_account(uid_t user)
{
    char key[UID_TEXT_SIZE];
    snprintf(key, sizeof key, "%u", user);
    return table_get(&accounts, key);
}

void quota_set(enum resource resource, uint64_t quota)
{
    quotas[resource] = quota;
}

int quota_check(uid_t user, enum resource resource, uint64_t more, struct error *error)
{
    /* Other site daemons speak for many users, who are each charged for themselves. */
    if (resource == RESOURCE_CONNECTIONS && user == node.uid)
        return 0;
    if (!quotas[resource])
        return 0;
    const struct account *account = find_account(user);
    uint64_t used = account ? account->used[resource] : 0;
    if (used + more <= quotas[resource])
        return 0;
    error_set(error, "uid %u is at its quota on %s (%s = %" PRIu64 ")", user, node.host,
              setting_names[resource], quotas[resource]);
    if (resource == RESOURCE_CONNECTIONS)
        return error_set_hint(error, "try again");
    return error_set_hint(error, "withdraw some maps");
}

static bool is_unused(const struct account *account)
{
    for (int i = 0; i < RESOURCE_COUNT; i++)
        if (account->used[i])
            return false;
    return true;
}

void quota_charge(uid_t user, enum resource resource, int64_t change)
{
    struct account *account = find_account(user);
    if (!account) {
        account = xcalloc(1, sizeof *account);
        snprintf(account->key, sizeof account->key, "%u", user);
        check_oom_status(table_put(&accounts, account->key, account));
    }
    account->used[resource] += (uint64_t)change;
    totals[resource] += (uint64_t)change;
    if (is_unused(account))
        free(table_remove(&accounts, account->key));
}

uint64_t quota_total(enum resource resource)
{
    return totals[resource];
}

uint64_t quota_users(void)
{
    return accounts.count;
}
