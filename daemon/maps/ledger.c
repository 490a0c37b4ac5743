#include "daemon/maps/ledger.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"

enum {
    FINISHED_KEPT = 64,
    MAX_LAUNCHES = 4096,
    MAX_BYTES = 32 * 1024 * 1024,
    DESCRIBED_BYTES = 10 * 1024 * 1024,
};

static void reweigh(struct ledger *ledger, struct launch *launch)
{
    size_t bytes = sizeof *launch + launch->receipts.bytes + launch->matched_scopes.allocated;
    for (int i = 0; i < OUTCOMES; i++)
        bytes += launch->seen[i].allocated;
    ledger->bytes += bytes - launch->bytes;
    launch->bytes = bytes;
}

struct launch *ledger_find(const struct ledger *ledger, const char *id)
{
    return table_get(&ledger->by_id, id);
}

struct launch *ledger_open(struct ledger *ledger, const Wire__Launch *wire, uint32_t version)
{
    struct launch *launch = xcalloc(1, sizeof *launch);
    wire__launch__init(&launch->wire);
    launch->wire.id = xstrdup(wire->id);
    launch->wire.launcher = xstrdup(wire->launcher);
    launch->wire.size = wire->size;
    launch->version = version;
    launch->started_at = time(NULL);
    waiters_init(&launch->waiters);
    if (TAILQ_EMPTY(&ledger->launches))
        TAILQ_INIT(&ledger->launches);
    TAILQ_INSERT_TAIL(&ledger->launches, launch, queue);
    check_oom_status(table_put(&ledger->by_id, launch->wire.id, launch));
    ledger->total++;
    ledger->incomplete++;
    reweigh(ledger, launch);
    return launch;
}

bool launch_is_complete(const struct launch *launch)
{
    return receipts_are_complete(launch->wire.size, launch->count[WIRE__OUTCOME__AWAITED],
                                 launch->count[WIRE__OUTCOME__TOOK],
                                 launch->count[WIRE__OUTCOME__FAILED]);
}

const Wire__Receipt *ledger_first_receipt(const struct launch *launch, Wire__Outcome outcome)
{
    size_t count;
    Wire__Receipt **list = receipts_list(&launch->receipts, &count);
    for (size_t i = 0; launch->count[outcome] && i < count; i++)
        if (list[i]->outcome == outcome)
            return list[i];
    return NULL;
}

static bool see_first(struct buffer *seen, uint32_t rank)
{
    bool first = !bitset_has(seen->data, seen->size, rank);
    check_oom_status(bitset_add(seen, rank));
    return first;
}

/* Where a launcher numbers no ranks, each host counts as one. */
static uint32_t add_receipt(struct launch *launch, const Wire__Receipt *receipt)
{
    Wire__Receipt fresh = *receipt;
    fresh.ranks = xcalloc(receipt->n_ranks, sizeof *fresh.ranks);
    fresh.n_ranks = 0;
    for (size_t i = 0; i < receipt->n_ranks; i++)
        if (see_first(&launch->seen[receipt->outcome], receipt->ranks[i]))
            fresh.ranks[fresh.n_ranks++] = receipt->ranks[i];
    size_t hosts = launch->receipts.by_key.count;
    if (fresh.n_ranks > 0 || receipt->n_ranks == 0)
        check_oom_status(receipts_add(&launch->receipts, &fresh));
    free(fresh.ranks);
    return (uint32_t)(receipt->n_ranks ? fresh.n_ranks : launch->receipts.by_key.count - hosts);
}

static void add_matches(struct ledger *ledger, struct launch *launch,
                        const ProtobufCBinaryData *bits)
{
    check_oom_status(bitset_merge(&launch->matched_scopes, bits->data, bits->len));
    if (launch->version > ledger->matched_version) {
        ledger->matched_version = launch->version;
        buffer_truncate(&ledger->matched_scopes, 0);
    }
    if (launch->version == ledger->matched_version)
        check_oom_status(bitset_merge(&ledger->matched_scopes, bits->data, bits->len));
}

int ledger_record(struct ledger *ledger, struct launch *launch, const Wire__Report *report,
                  struct error *error)
{
    if (report->version && report->version != launch->version)
        return error_set(error,
                         "this rank has version %u of the map and its launch has %u; "
                         "launch again",
                         report->version, launch->version);
    if (report->launch->size != launch->wire.size)
        return error_set(error, "the ranks of launch %s disagree on its size: %u and %u",
                         launch->wire.id, report->launch->size, launch->wire.size);
    ledger->incomplete -= !launch_is_complete(launch);
    for (size_t i = 0; i < report->n_receipts; i++) {
        Wire__Outcome outcome = report->receipts[i]->outcome;
        uint32_t added = add_receipt(launch, report->receipts[i]);
        launch->count[outcome] += added;
        if (outcome == WIRE__OUTCOME__TOOK)
            ledger->took += added;
        if (outcome == WIRE__OUTCOME__LEADS)
            launch->spoken_for += (uint64_t)added * report->receipts[i]->group_size;
    }
    ledger->incomplete += !launch_is_complete(launch);
    add_matches(ledger, launch, &report->matched_scopes);
    reweigh(ledger, launch);
    return 0;
}

static void forget(struct ledger *ledger, struct launch *launch)
{
    waiters_fail(&launch->waiters, WIRE__CAUSE__NO_SUCH_MAP,
                 "the map was withdrawn while the launch was starting");
    TAILQ_REMOVE(&ledger->launches, launch, queue);
    table_remove(&ledger->by_id, launch->wire.id);
    ledger->bytes -= launch->bytes;
    blob_drop(launch->rules);
    blob_drop(launch->site_rules);
    receipts_release(&launch->receipts);
    for (int i = 0; i < OUTCOMES; i++)
        buffer_release(&launch->seen[i]);
    buffer_release(&launch->matched_scopes);
    free(launch->wire.id);
    free(launch->wire.launcher);
    free(launch);
}

static bool is_over(const struct launch *launch)
{
    return launch_is_complete(launch) || launch->count[WIRE__OUTCOME__FAILED];
}

void ledger_trim(struct ledger *ledger, bool hard)
{
    size_t finished = 0;
    struct launch *launch;
    if (!hard && ledger->by_id.count <= FINISHED_KEPT && ledger->bytes <= MAX_BYTES)
        return;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = TAILQ_NEXT(launch, queue))
        finished += launch_is_complete(launch);
    /* A failed launch outstays a complete one: its other ranks may still be reporting. */
    for (struct launch *next = TAILQ_FIRST(&ledger->launches); (launch = next);) {
        next = TAILQ_NEXT(launch, queue);
        bool complete = launch_is_complete(launch);
        if ((complete && finished > FINISHED_KEPT) || ledger->by_id.count > MAX_LAUNCHES ||
            (is_over(launch) && (hard || ledger->bytes > MAX_BYTES))) {
            finished -= complete;
            forget(ledger, launch);
        }
    }
}

void ledger_unpin(struct ledger *ledger)
{
    for (struct launch *launch = TAILQ_FIRST(&ledger->launches); launch;
         launch = TAILQ_NEXT(launch, queue))
        if (launch->count[WIRE__OUTCOME__FAILED] || (launch->wire.size && is_over(launch)))
            blob_replace(&launch->rules, NULL);
}

static Wire__LaunchStatus *describe(const struct launch *launch, bool whole, struct arena *arena)
{
    Wire__LaunchStatus *status = check_oom(arena_alloc(arena, sizeof *status));
    wire__launch_status__init(status);
    status->launch = (Wire__Launch *)&launch->wire;
    status->version = launch->version;
    status->started_at = launch->started_at;
    status->awaited = launch->count[WIRE__OUTCOME__AWAITED];
    status->took = launch->count[WIRE__OUTCOME__TOOK];
    status->failed = launch->count[WIRE__OUTCOME__FAILED];
    if (whole) {
        status->receipts = receipts_list(&launch->receipts, &status->n_receipts);
        status->matched_scopes = message_bytes(&launch->matched_scopes);
    }
    return status;
}

void ledger_describe(const struct ledger *ledger, uint32_t version, Wire__Status *status,
                     struct arena *arena)
{
    status->incomplete = ledger->incomplete;
    status->took = ledger->took;
    if (ledger->matched_version == version)
        status->matched_scopes = message_bytes(&ledger->matched_scopes);
    status->launches =
        check_oom(arena_alloc(arena, ledger->by_id.count * sizeof(Wire__LaunchStatus *)));
    size_t bytes_from_here = ledger->bytes;
    for (const struct launch *launch = TAILQ_FIRST(&ledger->launches); launch;
         launch = TAILQ_NEXT(launch, queue)) {
        status->launches[status->n_launches++] =
            describe(launch, bytes_from_here <= DESCRIBED_BYTES, arena);
        bytes_from_here -= launch->bytes;
    }
}

void ledger_release(struct ledger *ledger)
{
    for (struct launch *next = TAILQ_FIRST(&ledger->launches), *launch; (launch = next);) {
        next = TAILQ_NEXT(launch, queue);
        forget(ledger, launch);
    }
    table_release(&ledger->by_id);
    buffer_release(&ledger->matched_scopes);
    *ledger = (struct ledger){0};
}
