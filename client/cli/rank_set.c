/* Receipts come from other nodes, so their host names and rank numbers are checked before use. */
#include "client/cli/rank_set.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/rank_list.h"
#include "proto/map/facts.h"
#include "proto/util/program.h"
#include "proto/wire/receipts.h"

static int compare_host_names(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

void rank_set_fold_hosts(char **names, size_t count, struct buffer *out)
{
    struct hosts hosts = {0};
    struct error invalid;
    qsort(names, count, sizeof *names, compare_host_names);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && strcmp(names[i], names[i - 1]) == 0)
            continue;
        if (hosts_add(&hosts, names[i], 0, &invalid) < 0)
            check_oom_status(hosts_add(&hosts, "unknown", 0, &invalid));
    }
    check_oom_status(hosts_fold(&hosts, out));
    hosts_release(&hosts);
}

/* `ranks` holds uint32_t values, and is released. */
static void fold_ranks(struct buffer *ranks, struct rank_set *set)
{
    set->rank_count = ranks->size / sizeof(uint32_t);
    if (set->rank_count)
        check_oom_status(rank_list_fold((void *)ranks->data, set->rank_count, &set->ranks));
    buffer_release(ranks);
}

struct rank_set rank_set_with_outcome(const Wire__LaunchStatus *launch, Wire__Outcome outcome,
                                      const char *reason)
{
    struct rank_set set = {0};
    struct buffer ranks = {0};
    char **hosts = xcalloc(launch->n_receipts, sizeof *hosts);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        if (receipt->outcome != outcome)
            continue;
        if (reason && strcmp(receipt->reason, reason) != 0)
            continue;
        hosts[count++] = receipt->host;
        check_oom_status(
            buffer_append(&ranks, receipt->ranks, receipt->n_ranks * sizeof(uint32_t)));
    }
    rank_set_fold_hosts(hosts, count, &set.hosts);
    fold_ranks(&ranks, &set);
    free(hosts);
    return set;
}

struct rank_set rank_set_of_receipt(const Wire__Receipt *receipt)
{
    Wire__LaunchStatus one = WIRE__LAUNCH_STATUS__INIT;
    one.receipts = &(Wire__Receipt *){(Wire__Receipt *)receipt};
    one.n_receipts = 1;
    return rank_set_with_outcome(&one, receipt->outcome, NULL);
}

bool rank_set_receipt_is_final(const Wire__Receipt *receipt)
{
    return receipt->outcome == WIRE__OUTCOME__TOOK || receipt->outcome == WIRE__OUTCOME__FAILED;
}

/* For a launch with no size, such as pdsh's: the hosts that were announced by an AWAITED receipt,
 * and have no final receipt with the same host index. */
static struct rank_set find_silent_hosts(const Wire__LaunchStatus *launch)
{
    Wire__LaunchStatus silent = WIRE__LAUNCH_STATUS__INIT;
    uint32_t *answered = xcalloc(launch->n_receipts, sizeof *answered);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (rank_set_receipt_is_final(launch->receipts[i]))
            answered[count++] = launch->receipts[i]->host_index;
    qsort(answered, count, sizeof *answered, rank_list_compare);
    silent.receipts = xcalloc(launch->n_receipts, sizeof(Wire__Receipt *));
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (!bsearch(&launch->receipts[i]->host_index, answered, count, sizeof *answered,
                     rank_list_compare))
            silent.receipts[silent.n_receipts++] = launch->receipts[i];
    struct rank_set set = rank_set_with_outcome(&silent, WIRE__OUTCOME__AWAITED, NULL);
    free(silent.receipts);
    free(answered);
    return set;
}

struct rank_set rank_set_of_missing(const Wire__LaunchStatus *launch)
{
    struct rank_set set = {0};
    struct buffer ranks = {0};
    uint32_t size = launch->launch->size;
    if (size == 0)
        return find_silent_hosts(launch);
    if (size > FACTS_MAX_RANKS || (launch->took && !launch->n_receipts))
        return set;
    bool *answered = xcalloc(size, sizeof *answered);
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        if (!rank_set_receipt_is_final(receipt))
            continue;
        for (size_t j = 0; j < receipt->n_ranks; j++)
            if (receipt->ranks[j] < size)
                answered[receipt->ranks[j]] = true;
    }
    for (uint32_t rank = 0; rank < size; rank++)
        if (!answered[rank])
            check_oom_status(buffer_append(&ranks, &rank, sizeof rank));
    fold_ranks(&ranks, &set);
    free(answered);
    return set;
}

void rank_set_release(struct rank_set *set)
{
    buffer_release(&set->hosts);
    buffer_release(&set->ranks);
}

bool rank_set_launch_is_complete(const Wire__LaunchStatus *launch)
{
    return receipts_are_complete(launch->launch->size, launch->awaited, launch->took,
                                 launch->failed);
}

const char *rank_set_noun(const struct rank_set *set)
{
    return set->rank_count == 1 ? "rank" : "ranks";
}
