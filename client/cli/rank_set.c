#include "client/cli/rank_set.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/ranks.h"
#include "proto/map/facts.h"
#include "proto/util/program.h"
#include "proto/wire/receipts.h"

static int by_name(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

/* A name that a host list could not hold is not safe to print either. */
static void fold_hosts(char **names, size_t count, struct buffer *out)
{
    struct hosts hosts = {0};
    struct error invalid;
    qsort(names, count, sizeof *names, by_name);
    for (size_t i = 0; i < count; i++)
        if ((i == 0 || strcmp(names[i], names[i - 1]) != 0) &&
            hosts_add(&hosts, names[i], 0, &invalid) < 0)
            check_oom_status(hosts_add(&hosts, "unknown", 0, &invalid));
    check_oom_status(hosts_fold(&hosts, out));
    hosts_release(&hosts);
}

static void fold_ranks(struct buffer *ranks, struct rank_set *roll)
{
    roll->rank_count = ranks->size / sizeof(uint32_t);
    if (roll->rank_count)
        check_oom_status(ranks_fold((void *)ranks->data, roll->rank_count, &roll->ranks));
    buffer_release(ranks);
}

struct rank_set rank_set_of(const Wire__LaunchStatus *launch, Wire__Outcome outcome,
                            const char *reason)
{
    struct rank_set roll = {0};
    struct buffer ranks = {0};
    char **hosts = xcalloc(launch->n_receipts, sizeof *hosts);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        if (receipt->outcome != outcome || (reason && strcmp(receipt->reason, reason) != 0))
            continue;
        hosts[count++] = receipt->host;
        check_oom_status(
            buffer_append(&ranks, receipt->ranks, receipt->n_ranks * sizeof(uint32_t)));
    }
    fold_hosts(hosts, count, &roll.hosts);
    fold_ranks(&ranks, &roll);
    free(hosts);
    return roll;
}

struct rank_set rank_set_of_receipt(const Wire__Receipt *receipt)
{
    Wire__LaunchStatus one = WIRE__LAUNCH_STATUS__INIT;
    one.receipts = &(Wire__Receipt *){(Wire__Receipt *)receipt};
    one.n_receipts = 1;
    return rank_set_of(&one, receipt->outcome, NULL);
}

bool rank_set_is_answer(const Wire__Receipt *receipt)
{
    return receipt->outcome == WIRE__OUTCOME__TOOK || receipt->outcome == WIRE__OUTCOME__FAILED;
}

static struct rank_set rank_set_of_awaited(const Wire__LaunchStatus *launch)
{
    Wire__LaunchStatus silent = WIRE__LAUNCH_STATUS__INIT;
    uint32_t *heard = xcalloc(launch->n_receipts, sizeof *heard);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (rank_set_is_answer(launch->receipts[i]))
            heard[count++] = launch->receipts[i]->host_index;
    qsort(heard, count, sizeof *heard, ranks_compare);
    silent.receipts = xcalloc(launch->n_receipts, sizeof(Wire__Receipt *));
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (!bsearch(&launch->receipts[i]->host_index, heard, count, sizeof *heard, ranks_compare))
            silent.receipts[silent.n_receipts++] = launch->receipts[i];
    struct rank_set roll = rank_set_of(&silent, WIRE__OUTCOME__AWAITED, NULL);
    free(silent.receipts);
    free(heard);
    return roll;
}

struct rank_set rank_set_of_missing(const Wire__LaunchStatus *launch)
{
    struct rank_set roll = {0};
    struct buffer ranks = {0};
    uint32_t size = launch->launch->size;
    if (size == 0)
        return rank_set_of_awaited(launch);
    if (size > FACTS_MAX_RANKS || (launch->took && !launch->n_receipts))
        return roll;
    bool *heard = xcalloc(size, sizeof *heard);
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        for (size_t j = 0; rank_set_is_answer(receipt) && j < receipt->n_ranks; j++)
            if (receipt->ranks[j] < size)
                heard[receipt->ranks[j]] = true;
    }
    for (uint32_t rank = 0; rank < size; rank++)
        if (!heard[rank])
            check_oom_status(buffer_append(&ranks, &rank, sizeof rank));
    fold_ranks(&ranks, &roll);
    free(heard);
    return roll;
}

void rank_set_release(struct rank_set *roll)
{
    buffer_release(&roll->hosts);
    buffer_release(&roll->ranks);
}

bool rank_set_is_complete(const Wire__LaunchStatus *launch)
{
    return receipts_are_complete(launch->launch->size, launch->awaited, launch->took,
                                 launch->failed);
}

const char *rank_set_noun(const struct rank_set *roll)
{
    return roll->rank_count == 1 ? "rank" : "ranks";
}
