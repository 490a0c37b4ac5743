#include "proto/wire/receipts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/probe.h"
#include "proto/map/facts.h"
#include "proto/map/map.h"

struct merged {
    Wire__Receipt receipt; /* first, so that the list can hold either */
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

static int check_receipt(const Wire__Receipt *receipt, uint32_t size, struct error *error)
{
    if ((unsigned)receipt->outcome > WIRE__OUTCOME__CHOSE || !is_name(receipt->host) ||
        strlen(receipt->reason) > WIRE_MAX_REASON_LENGTH || receipt->port > UINT16_MAX ||
        strlen(receipt->transport) > WIRE_MAX_NAME_LENGTH || (size && receipt->app >= size))
        return error_set(error, "a malformed receipt");
    uint32_t end = size ? size : FACTS_MAX_RANKS;
    if (receipt->group_size > end || strlen(receipt->addresses) >= PROBE_OFFER_SIZE)
        return error_set(error, "a malformed receipt");
    for (size_t i = 0; i < receipt->n_ranks; i++)
        if (receipt->ranks[i] >= end)
            return error_set(error, "a receipt from rank %u, in a launch of at most %u",
                             receipt->ranks[i], end);
    return 0;
}

int receipts_check_report(const Wire__Report *report, struct error *error)
{
    if (receipts_check_launch(report->launch, error) < 0)
        return -1;
    if (report->matched_scopes.len > MAP_MAX_RULES / 8 + 1)
        return error_set(error, "a report names more scopes than a map can have");
    for (size_t i = 0; i < report->n_receipts; i++)
        if (check_receipt(report->receipts[i], report->launch->size, error) < 0)
            return -1;
    return 0;
}

static char *place(char **next, const char *text)
{
    char *start = *next;
    *next = stpcpy(start, text) + 1;
    return start;
}

static struct merged *create(struct receipts *receipts, const char *key, const Wire__Receipt *first)
{
    size_t size = sizeof(struct merged) + strlen(key) + strlen(first->host) +
                  strlen(first->reason) + strlen(first->transport) + strlen(first->addresses) + 5;
    struct merged *merged = calloc(1, size);
    if (!merged)
        return NULL;
    char *next = merged->text;
    place(&next, key);
    wire__receipt__init(&merged->receipt);
    merged->receipt.outcome = first->outcome;
    merged->receipt.app = first->app;
    merged->receipt.host_index = first->host_index;
    merged->receipt.group_size = first->group_size;
    merged->receipt.host = place(&next, first->host);
    merged->receipt.reason = place(&next, first->reason);
    merged->receipt.transport = place(&next, first->transport);
    merged->receipt.addresses = place(&next, first->addresses);
    if (buffer_append(&receipts->list, &merged, sizeof(struct merged *)) < 0) {
        free(merged);
        return NULL;
    }
    receipts->bytes += size;
    return table_put(&receipts->by_key, merged->text, merged) == 0 ? merged : NULL;
}

int receipts_add(struct receipts *receipts, const Wire__Receipt *receipt)
{
    char key[WIRE_MAX_NAME_LENGTH + 48];
    snprintf(key, sizeof key, "%d %u %u %u %s", (int)receipt->outcome, receipt->app,
             receipt->host_index, receipt->group_size, receipt->host);
    struct merged *merged = table_get(&receipts->by_key, key);
    if (!merged)
        merged = create(receipts, key, receipt);
    size_t size = receipt->n_ranks * sizeof *receipt->ranks;
    if (!merged || buffer_append(&merged->ranks, receipt->ranks, size) < 0)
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
    return launch_size ? took >= launch_size : took > 0 && took >= awaited && !failed;
}
