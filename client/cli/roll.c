#include "client/cli/roll.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/program.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/ranks.h"
#include "proto/map/facts.h"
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
            must_succeed(hosts_add(&hosts, "unknown", 0, &invalid));
    must_succeed(hosts_fold(&hosts, out));
    hosts_release(&hosts);
}

static void fold_ranks(struct buffer *ranks, struct roll *roll)
{
    roll->rank_count = ranks->size / sizeof(uint32_t);
    if (roll->rank_count)
        must_succeed(ranks_fold((void *)ranks->data, roll->rank_count, &roll->ranks));
    buffer_release(ranks);
}

struct roll roll_of(const Wire__LaunchStatus *launch, Wire__Outcome outcome, const char *reason)
{
    struct roll roll = {0};
    struct buffer ranks = {0};
    char **hosts = must_calloc(launch->n_receipts, sizeof *hosts);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        if (receipt->outcome != outcome || (reason && strcmp(receipt->reason, reason) != 0))
            continue;
        hosts[count++] = receipt->host;
        must_succeed(buffer_append(&ranks, receipt->ranks, receipt->n_ranks * sizeof(uint32_t)));
    }
    fold_hosts(hosts, count, &roll.hosts);
    fold_ranks(&ranks, &roll);
    free(hosts);
    return roll;
}

struct roll roll_of_receipt(const Wire__Receipt *receipt)
{
    Wire__LaunchStatus one = WIRE__LAUNCH_STATUS__INIT;
    one.receipts = &(Wire__Receipt *){(Wire__Receipt *)receipt};
    one.n_receipts = 1;
    return roll_of(&one, receipt->outcome, NULL);
}

bool roll_is_answer(const Wire__Receipt *receipt)
{
    return receipt->outcome == WIRE__OUTCOME__TOOK || receipt->outcome == WIRE__OUTCOME__FAILED;
}

static struct roll roll_of_awaited(const Wire__LaunchStatus *launch)
{
    Wire__LaunchStatus silent = WIRE__LAUNCH_STATUS__INIT;
    uint32_t *heard = must_calloc(launch->n_receipts, sizeof *heard);
    size_t count = 0;
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (roll_is_answer(launch->receipts[i]))
            heard[count++] = launch->receipts[i]->app;
    qsort(heard, count, sizeof *heard, ranks_compare);
    silent.receipts = must_calloc(launch->n_receipts, sizeof(Wire__Receipt *));
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (!bsearch(&launch->receipts[i]->app, heard, count, sizeof *heard, ranks_compare))
            silent.receipts[silent.n_receipts++] = launch->receipts[i];
    struct roll roll = roll_of(&silent, WIRE__OUTCOME__AWAITED, NULL);
    free(silent.receipts);
    free(heard);
    return roll;
}

struct roll roll_of_missing(const Wire__LaunchStatus *launch)
{
    struct roll roll = {0};
    struct buffer ranks = {0};
    uint32_t size = launch->launch->size;
    if (size == 0)
        return roll_of_awaited(launch);
    if (size > FACTS_MOST_RANKS || (launch->took && !launch->n_receipts))
        return roll;
    bool *heard = must_calloc(size, sizeof *heard);
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        for (size_t j = 0; roll_is_answer(receipt) && j < receipt->n_ranks; j++)
            if (receipt->ranks[j] < size)
                heard[receipt->ranks[j]] = true;
    }
    for (uint32_t rank = 0; rank < size; rank++)
        if (!heard[rank])
            must_succeed(buffer_append(&ranks, &rank, sizeof rank));
    fold_ranks(&ranks, &roll);
    free(heard);
    return roll;
}

void roll_release(struct roll *roll)
{
    buffer_release(&roll->hosts);
    buffer_release(&roll->ranks);
}

bool roll_is_complete(const Wire__LaunchStatus *launch)
{
    return receipts_are_complete(launch->launch->size, launch->awaited, launch->took,
                                 launch->failed);
}

const char *roll_noun(const struct roll *roll)
{
    return roll->rank_count == 1 ? "rank" : "ranks";
}
