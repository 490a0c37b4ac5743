/* No agreement is stored. It is built from the launch's receipts, and only when a waiter can be
 * answered, because that takes time in proportion to the launch. */
#include "daemon/maps/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/local.h"

enum {
    /* A port stays reserved until this many more have been. */
    MAX_RESERVED_PORTS = 256
};

/* The ranks of one app on one host. */
struct joined_ranks {
    const Wire__Receipt *receipt;
    uint32_t lowest_rank;
};

static int compare_lowest_ranks(const void *left, const void *right)
{
    uint32_t a = ((const struct joined_ranks *)left)->lowest_rank;
    uint32_t b = ((const struct joined_ranks *)right)->lowest_rank;
    return (a > b) - (a < b);
}

static uint32_t find_lowest_rank(const Wire__Receipt *receipt)
{
    uint32_t lowest = UINT32_MAX;
    for (size_t i = 0; i < receipt->n_ranks; i++)
        if (receipt->ranks[i] < lowest)
            lowest = receipt->ranks[i];
    return lowest;
}

/* Returns the JOINED receipts in the order of their lowest ranks, in the arena. */
static struct joined_ranks *sort_joined_ranks(const struct launch *launch, size_t *count,
                                              struct arena *arena)
{
    size_t receipt_count;
    Wire__Receipt **receipts = receipts_list(&launch->receipts, &receipt_count);
    struct joined_ranks *joined = check_oom(arena_alloc(arena, receipt_count * sizeof *joined));
    *count = 0;
    for (size_t i = 0; i < receipt_count; i++) {
        const Wire__Receipt *receipt = receipts[i];
        if (receipt->outcome == WIRE__OUTCOME__JOINED && receipt->n_ranks > 0)
            joined[(*count)++] = (struct joined_ranks){receipt, find_lowest_rank(receipt)};
    }
    qsort(joined, *count, sizeof *joined, compare_lowest_ranks);
    return joined;
}

static void fill_hosts(const struct joined_ranks *joined, size_t count, Wire__Agreement *agreement,
                       struct arena *arena)
{
    struct table listed = {0};
    agreement->hosts = check_oom(arena_alloc(arena, count * sizeof(char *)));
    for (size_t i = 0; i < count; i++) {
        char *host = joined[i].receipt->host;
        if (table_get(&listed, host))
            continue;
        check_oom_status(table_put(&listed, host, host));
        agreement->hosts[agreement->n_hosts++] = host;
    }
    table_release(&listed);
    agreement->nodes = (uint32_t)agreement->n_hosts;
}

static void fill_app_sizes(const struct joined_ranks *joined, size_t count,
                           Wire__Agreement *agreement, struct arena *arena)
{
    for (size_t i = 0; i < count; i++)
        if (joined[i].receipt->app >= agreement->n_app_sizes)
            agreement->n_app_sizes = joined[i].receipt->app + 1;

    size_t size = agreement->n_app_sizes * sizeof(uint32_t);
    agreement->app_sizes = check_oom(arena_alloc(arena, size));
    memset(agreement->app_sizes, 0, size);
    for (size_t i = 0; i < count; i++)
        agreement->app_sizes[joined[i].receipt->app] += (uint32_t)joined[i].receipt->n_ranks;
}

static int compare_leaders(const void *left, const void *right)
{
    uint32_t a = (*(Wire__Group *const *)left)->leader;
    uint32_t b = (*(Wire__Group *const *)right)->leader;
    return (a > b) - (a < b);
}

static void fill_groups(const struct launch *launch, Wire__Agreement *agreement,
                        struct arena *arena)
{
    size_t receipt_count;
    Wire__Receipt **receipts = receipts_list(&launch->receipts, &receipt_count);
    size_t size = launch->count[WIRE__OUTCOME__LEADS] * sizeof(Wire__Group *);
    agreement->groups = check_oom(arena_alloc(arena, size));
    for (size_t i = 0; i < receipt_count; i++) {
        const Wire__Receipt *receipt = receipts[i];
        if (receipt->outcome != WIRE__OUTCOME__LEADS)
            continue;
        for (size_t j = 0; j < receipt->n_ranks; j++) {
            Wire__Group *group = check_oom(arena_alloc(arena, sizeof *group));
            wire__group__init(group);
            group->host = receipt->host;
            group->leader = receipt->ranks[j];
            group->size = receipt->group_size;
            agreement->groups[agreement->n_groups++] = group;
        }
    }
    qsort(agreement->groups, agreement->n_groups, sizeof(Wire__Group *), compare_leaders);
}

/* Returns 0 if it is not known. pdsh gives no size, but each of its ssh commands reports its host
 * as AWAITED before it connects. A host that pdsh only comes to later, when others have finished,
 * gets the address that those agreed on. */
static uint32_t expected_rank_count(const struct launch *launch)
{
    return launch->wire.size ? launch->wire.size : launch->count[WIRE__OUTCOME__AWAITED];
}

uint32_t rendezvous_ready_parts(const struct launch *launch)
{
    uint32_t expected = expected_rank_count(launch);
    bool all_groups_reported = expected > 0 && launch->ranks_in_groups >= expected;
    uint32_t parts = 0;
    if (launch->count[WIRE__OUTCOME__JOINED] == launch->wire.size)
        parts |= WIRE__PART__EVERYONE;
    if (all_groups_reported)
        parts |= WIRE__PART__GROUPS;
    if (all_groups_reported && launch->count[WIRE__OUTCOME__LISTENS])
        parts |= WIRE__PART__PROBE;
    /* A rank that comes after the address was chosen has nothing to probe, and need not wait. */
    if (launch->count[WIRE__OUTCOME__CHOSE])
        parts |= WIRE__PART__PROBE | WIRE__PART__ROOT_ADDR;
    return parts;
}

void rendezvous_fill_agreement(const struct launch *launch, uint32_t wanted,
                               Wire__Agreement *agreement, struct arena *arena)
{
    size_t count;
    const struct joined_ranks *joined = sort_joined_ranks(launch, &count, arena);
    wire__agreement__init(agreement);
    if (count == 0 || joined[0].lowest_rank != 0)
        return;
    agreement->root_host = joined[0].receipt->host;
    agreement->port = joined[0].receipt->port;

    uint32_t ready = rendezvous_ready_parts(launch);
    if (ready & WIRE__PART__EVERYONE) {
        fill_hosts(joined, count, agreement, arena);
        fill_app_sizes(joined, count, agreement, arena);
    }
    if (ready & wanted & WIRE__PART__GROUPS)
        fill_groups(launch, agreement, arena);

    const Wire__Receipt *listens = ledger_first_receipt(launch, WIRE__OUTCOME__LISTENS);
    if (listens && (ready & WIRE__PART__PROBE)) {
        agreement->offer = listens->addresses;
        agreement->offer_port = listens->port;
        agreement->probers = launch->count[WIRE__OUTCOME__LEADS] - 1;
    }
    const Wire__Receipt *chose = ledger_first_receipt(launch, WIRE__OUTCOME__CHOSE);
    if (chose)
        agreement->root_addr = chose->addresses;
}

/* Returns -1 if the wanted parts will never be ready. */
static int check_can_finish(const struct launch *launch, uint32_t wanted, struct error *error)
{
    const Wire__Receipt *failure = ledger_first_receipt(launch, WIRE__OUTCOME__FAILED);
    if (failure)
        return error_set(error, "a rank on %s failed: %s", failure->host, failure->reason);
    if ((wanted & WIRE__PART__PROBE) && expected_rank_count(launch) == 0) {
        error_set(error,
                  "the map needs RANKENV_ROOT_ADDR, which every node must try, but %s doesn't give "
                  "the number of ranks",
                  launch->wire.launcher);
        return error_set_hint(error, "use RANKENV_ROOT_HOST");
    }
    return 0;
}

static bool rank_0_has_joined(const struct launch *launch)
{
    const struct buffer *joined = &launch->ranks_seen[WIRE__OUTCOME__JOINED];
    return bitset_has(joined->data, joined->size, 0);
}

void rendezvous_serve_waiters(struct launch *launch)
{
    struct error error;
    if (waiters_are_empty(&launch->waiters))
        return;
    uint32_t wanted = waiters_wanted_parts(&launch->waiters);
    if (check_can_finish(launch, wanted, &error) < 0) {
        waiters_fail(&launch->waiters, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    if (!rank_0_has_joined(launch))
        return;
    if (!waiters_any_satisfied_by(&launch->waiters, rendezvous_ready_parts(launch)))
        return;

    struct arena arena = {0};
    Wire__Agreement agreement;
    rendezvous_fill_agreement(launch, wanted, &agreement, &arena);
    waiters_answer(&launch->waiters, &agreement);
    arena_release(&arena);
}

/* Takes the descriptor that keeps a port reserved, and closes the oldest if there are too many. */
static void keep_port_lock(int lock)
{
    static int locks[MAX_RESERVED_PORTS];
    static size_t total;
    int *slot = &locks[total % MAX_RESERVED_PORTS];
    if (total >= MAX_RESERVED_PORTS)
        close(*slot);
    *slot = lock;
    total++;
}

void rendezvous_reserve_port(struct request *request)
{
    struct error error;
    int lock;
    int number = local_reserve_port(&lock, &error);
    if (number < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    keep_port_lock(lock);

    Wire__Port port = WIRE__PORT__INIT;
    port.number = (uint32_t)number;
    request_reply(request, MESSAGE(PORT, port, &port));
}
