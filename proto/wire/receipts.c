/* Two receipts merge if they agree in outcome, app, host index, group size and host, which together
 * make the key of a hash table. */
#include "proto/wire/receipts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/probe.h"
#include "proto/map/facts.h"
#include "proto/map/map.h"

enum {
    KEY_NUMBERS_SIZE = 48, /* four 32-bit numbers, their spaces, and the NUL */
    MERGED_TEXT_COUNT = 5,
};

struct merged {
    Wire__Receipt receipt; /* first, so that a pointer to it is a pointer to the whole */
    struct buffer ranks;
    char text[]; /* the key, the host, the reason, the transport and the addresses */
};

static bool is_name(const char *text)
{
    return *text && strlen(text) <= WIRE_MAX_NAME_LENGTH;
}

int receipts_check_launch(const Wire__Launch *launch, struct error *error)
{
    if (!launch || !is_name(launch->id) || !is_name(launch->launcher))
        return error_set(error, "the request names no launch");
    if (launch->size > FACTS_MAX_RANKS)
        return error_set(error, "a launch of %u ranks is over the limit of %d", launch->size,
                         FACTS_MAX_RANKS);
    return 0;
}

static bool is_well_formed(const Wire__Receipt *receipt, uint32_t launch_size, uint32_t rank_limit)
{
    if ((unsigned)receipt->outcome > WIRE__OUTCOME__CHOSE || receipt->port > UINT16_MAX)
        return false;
    if (launch_size && receipt->app >= launch_size)
        return false;
    if (receipt->group_size > rank_limit)
        return false;
    return is_name(receipt->host) && strlen(receipt->reason) <= WIRE_MAX_REASON_LENGTH &&
           strlen(receipt->transport) <= WIRE_MAX_NAME_LENGTH &&
           strlen(receipt->addresses) < PROBE_OFFER_SIZE;
}

static int check_receipt(const Wire__Receipt *receipt, uint32_t launch_size, struct error *error)
{
    uint32_t rank_limit = launch_size ? launch_size : FACTS_MAX_RANKS;
    if (!is_well_formed(receipt, launch_size, rank_limit))
        return error_set(error, "a malformed receipt");
    for (size_t i = 0; i < receipt->n_ranks; i++)
        if (receipt->ranks[i] >= rank_limit)
            return error_set(error, "a receipt from rank %u, in a launch of at most %u",
                             receipt->ranks[i], rank_limit);
    return 0;
}

static bool are_well_placed(Wire__Snapshot *const *snapshots, size_t count, uint32_t launch_size)
{
    int64_t rank_limit = launch_size ? launch_size : FACTS_MAX_RANKS;
    for (size_t i = 0; i < count; i++)
        if (!is_name(snapshots[i]->host) || snapshots[i]->rank < FACT_UNKNOWN ||
            snapshots[i]->rank >= rank_limit)
            return false;
    return true;
}

int receipts_check_report(const Wire__Report *report, struct error *error)
{
    if (receipts_check_launch(report->launch, error) < 0)
        return -1;
    if (report->matched_scopes.len > MAP_MAX_RULES / 8 + 1)
        return error_set(error, "a report names more scopes than a map can have");
    if (!are_well_placed(report->snapshots, report->n_snapshots, report->launch->size) ||
        !are_well_placed(report->samples, report->n_samples, report->launch->size))
        return error_set(error, "a snapshot from no rank of its launch");
    for (size_t i = 0; i < report->n_receipts; i++)
        if (check_receipt(report->receipts[i], report->launch->size, error) < 0)
            return -1;
    return 0;
}

/* Returns the copy, and moves *next past its NUL. */
static char *copy_text(char **next, const char *text)
{
    char *start = *next;
    *next = stpcpy(start, text) + 1;
    return start;
}

/* Adds a receipt that is like `first` but has no ranks yet. Returns NULL when memory runs out. */
static struct merged *add_merged(struct receipts *receipts, const char *key,
                                 const Wire__Receipt *first)
{
    size_t size = sizeof(struct merged) + strlen(key) + strlen(first->host) +
                  strlen(first->reason) + strlen(first->transport) + strlen(first->addresses) +
                  MERGED_TEXT_COUNT;
    struct merged *merged = calloc(1, size);
    if (!merged)
        return NULL;
    char *next = merged->text;
    copy_text(&next, key);
    wire__receipt__init(&merged->receipt);
    merged->receipt.outcome = first->outcome;
    merged->receipt.app = first->app;
    merged->receipt.host_index = first->host_index;
    merged->receipt.group_size = first->group_size;
    merged->receipt.host = copy_text(&next, first->host);
    merged->receipt.reason = copy_text(&next, first->reason);
    merged->receipt.transport = copy_text(&next, first->transport);
    merged->receipt.addresses = copy_text(&next, first->addresses);
    if (buffer_append(&receipts->list, &merged, sizeof(struct merged *)) < 0) {
        free(merged);
        return NULL;
    }
    receipts->bytes += size;
    if (table_put(&receipts->by_key, merged->text, merged) < 0)
        return NULL; /* the list owns it by now */
    return merged;
}

int receipts_add(struct receipts *receipts, const Wire__Receipt *receipt)
{
    char key[WIRE_MAX_NAME_LENGTH + KEY_NUMBERS_SIZE];
    snprintf(key, sizeof key, "%d %u %u %u %s", (int)receipt->outcome, receipt->app,
             receipt->host_index, receipt->group_size, receipt->host);
    struct merged *merged = table_get(&receipts->by_key, key);
    if (!merged)
        merged = add_merged(receipts, key, receipt);
    if (!merged)
        return -1;
    size_t size = receipt->n_ranks * sizeof *receipt->ranks;
    if (buffer_append(&merged->ranks, receipt->ranks, size) < 0)
        return -1;
    merged->receipt.ranks = (void *)merged->ranks.data;
    merged->receipt.n_ranks += receipt->n_ranks;
    if (!merged->receipt.port)
        merged->receipt.port = receipt->port;
    receipts->bytes += size;
    return 0;
}

Wire__Receipt **receipts_list(const struct receipts *receipts, size_t *count)
{
    *count = receipts->list.size / sizeof(Wire__Receipt *);
    return (void *)receipts->list.data;
}

void receipts_release(struct receipts *receipts)
{
    size_t count;
    Wire__Receipt **list = receipts_list(receipts, &count);
    for (size_t i = 0; i < count; i++) {
        struct merged *merged = (struct merged *)list[i];
        buffer_release(&merged->ranks);
        free(merged);
    }
    table_release(&receipts->by_key);
    buffer_release(&receipts->list);
    receipts->bytes = 0;
}

bool receipts_are_complete(uint32_t launch_size, uint32_t awaited, uint32_t took, uint32_t failed)
{
    if (launch_size)
        return took >= launch_size;
    return took > 0 && took >= awaited && !failed;
}
