/* Counts and totals are kept up to date as receipts come, so that the cost of a report doesn't grow
 * with the size of its launch. */
#include "daemon/maps/ledger.h"

#include <stdlib.h>
#include <time.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"

enum {
    MAX_COMPLETE_LAUNCHES = 64,
    MAX_LAUNCHES = 4096,
    MAX_BYTES = 32 * 1024 * 1024,
    /* A Status must fit in a frame, so it has the receipts of only the newest launches. */
    MAX_DESCRIBED_BYTES = 10 * 1024 * 1024,
};

static void update_bytes(struct ledger *ledger, struct launch *launch)
{
    size_t bytes = sizeof *launch + launch->receipts.bytes + launch->matched_scopes.allocated;
    bytes += launch->reducer.count * sizeof(uint64_t) + launch->comparison.arena.total;
    for (int i = 0; i < LEDGER_OUTCOME_COUNT; i++)
        bytes += launch->ranks_seen[i].allocated;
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

    /* A zeroed queue can be read, but not added to. */
    if (TAILQ_EMPTY(&ledger->launches))
        TAILQ_INIT(&ledger->launches);
    TAILQ_INSERT_TAIL(&ledger->launches, launch, queue);
    check_oom_status(table_put(&ledger->by_id, launch->wire.id, launch));
    ledger->total++;
    ledger->incomplete++;
    update_bytes(ledger, launch);
    return launch;
}

bool ledger_launch_is_complete(const struct launch *launch)
{
    return receipts_are_complete(launch->wire.size, launch->count[WIRE__OUTCOME__AWAITED],
                                 launch->count[WIRE__OUTCOME__TOOK],
                                 launch->count[WIRE__OUTCOME__FAILED]);
}

static bool has_failed(const struct launch *launch)
{
    return launch->count[WIRE__OUTCOME__FAILED] > 0;
}

const Wire__Receipt *ledger_first_receipt(const struct launch *launch, Wire__Outcome outcome)
{
    if (launch->count[outcome] == 0)
        return NULL;
    size_t count;
    Wire__Receipt **receipts = receipts_list(&launch->receipts, &count);
    for (size_t i = 0; i < count; i++)
        if (receipts[i]->outcome == outcome)
            return receipts[i];
    return NULL;
}

/* Where a launcher numbers no ranks, each host counts as one. Returns 1 if this one is new. */
static uint32_t add_unnumbered_receipt(struct launch *launch, const Wire__Receipt *receipt)
{
    size_t count_before = launch->receipts.by_key.count;
    check_oom_status(receipts_add(&launch->receipts, receipt));
    return (uint32_t)(launch->receipts.by_key.count - count_before);
}

/* Returns how many of the receipt's ranks had not yet reported its outcome. */
static uint32_t add_receipt(struct launch *launch, const Wire__Receipt *receipt)
{
    if (receipt->n_ranks == 0)
        return add_unnumbered_receipt(launch, receipt);

    struct buffer *seen = &launch->ranks_seen[receipt->outcome];
    Wire__Receipt unseen = *receipt;
    unseen.ranks = xcalloc(receipt->n_ranks, sizeof *unseen.ranks);
    unseen.n_ranks = 0;
    for (size_t i = 0; i < receipt->n_ranks; i++) {
        uint32_t rank = receipt->ranks[i];
        if (bitset_has(seen->data, seen->size, rank))
            continue;
        check_oom_status(bitset_add(seen, rank));
        unseen.ranks[unseen.n_ranks++] = rank;
    }
    if (unseen.n_ranks > 0)
        check_oom_status(receipts_add(&launch->receipts, &unseen));
    free(unseen.ranks);
    return (uint32_t)unseen.n_ranks;
}

/* Scopes are numbered within a version, so the total starts afresh with each newer one. */
static void add_matched_scopes(struct ledger *ledger, struct launch *launch,
                               const ProtobufCBinaryData *scopes)
{
    check_oom_status(bitset_merge(&launch->matched_scopes, scopes->data, scopes->len));
    if (launch->version > ledger->matched_version) {
        ledger->matched_version = launch->version;
        buffer_truncate(&ledger->matched_scopes, 0);
    }
    if (launch->version == ledger->matched_version)
        check_oom_status(bitset_merge(&ledger->matched_scopes, scopes->data, scopes->len));
}

int ledger_record(struct ledger *ledger, struct launch *launch, const Wire__Report *report,
                  struct error *error)
{
    if (report->version && report->version != launch->version) {
        error_set(error, "this rank has version %u of the map and its launch has %u",
                  report->version, launch->version);
        return error_set_hint(error, "launch again");
    }
    if (report->launch->size != launch->wire.size)
        return error_set(error, "the ranks of launch %s disagree on its size: %u and %u",
                         launch->wire.id, report->launch->size, launch->wire.size);

    /* A launch with no size can also go from complete to incomplete. */
    if (!ledger_launch_is_complete(launch))
        ledger->incomplete--;
    for (size_t i = 0; i < report->n_receipts; i++) {
        const Wire__Receipt *receipt = report->receipts[i];
        uint32_t added = add_receipt(launch, receipt);
        launch->count[receipt->outcome] += added;
        if (receipt->outcome == WIRE__OUTCOME__TOOK)
            ledger->took += added;
        if (receipt->outcome == WIRE__OUTCOME__LEADS)
            launch->ranks_in_groups += (uint64_t)added * receipt->group_size;
    }
    if (!ledger_launch_is_complete(launch))
        ledger->incomplete++;

    add_matched_scopes(ledger, launch, &report->matched_scopes);
    update_bytes(ledger, launch);
    return 0;
}

static void forget_launch(struct ledger *ledger, struct launch *launch)
{
    if (!waiters_are_empty(&launch->waiters)) {
        struct error error;
        error_set(&error, "the map was withdrawn while the launch was starting");
        waiters_fail(&launch->waiters, WIRE__CAUSE__NO_SUCH_MAP, &error);
    }
    TAILQ_REMOVE(&ledger->launches, launch, queue);
    table_remove(&ledger->by_id, launch->wire.id);
    ledger->bytes -= launch->bytes;
    blob_drop(launch->rules);
    blob_drop(launch->site_rules);
    receipts_release(&launch->receipts);
    for (int i = 0; i < LEDGER_OUTCOME_COUNT; i++)
        buffer_release(&launch->ranks_seen[i]);
    buffer_release(&launch->matched_scopes);
    reducer_release(&launch->reducer);
    arena_release(&launch->comparison.arena);
    free(launch->wire.id);
    free(launch->wire.launcher);
    free(launch);
}

static bool should_forget(const struct ledger *ledger, const struct launch *launch,
                          size_t complete_count, bool all_finished)
{
    if (ledger->by_id.count > MAX_LAUNCHES)
        return true;
    bool needs_memory = all_finished || ledger->bytes > MAX_BYTES;
    if (ledger_launch_is_complete(launch))
        return needs_memory || complete_count > MAX_COMPLETE_LAUNCHES;
    /* A failed launch outstays a complete one, because its other ranks may still be reporting. */
    return needs_memory && has_failed(launch);
}

void ledger_trim(struct ledger *ledger, bool all_finished)
{
    if (!all_finished && ledger->by_id.count <= MAX_COMPLETE_LAUNCHES && ledger->bytes <= MAX_BYTES)
        return;

    size_t complete_count = 0;
    struct launch *launch;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = TAILQ_NEXT(launch, queue))
        if (ledger_launch_is_complete(launch))
            complete_count++;

    struct launch *next;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = next) {
        next = TAILQ_NEXT(launch, queue);
        if (!should_forget(ledger, launch, complete_count, all_finished))
            continue;
        if (ledger_launch_is_complete(launch))
            complete_count--;
        forget_launch(ledger, launch);
    }
}

void ledger_unpin(struct ledger *ledger)
{
    struct launch *launch;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = TAILQ_NEXT(launch, queue)) {
        /* A launch with no size may look complete, and yet have more ranks to come. */
        bool all_ranks_started = launch->wire.size > 0 && ledger_launch_is_complete(launch);
        if (all_ranks_started || has_failed(launch))
            blob_replace(&launch->rules, NULL);
    }
}

static Wire__LaunchStatus *describe_launch(const struct launch *launch, bool with_receipts,
                                           struct arena *arena)
{
    Wire__LaunchStatus *status = check_oom(arena_alloc(arena, sizeof *status));
    wire__launch_status__init(status);
    status->launch = (Wire__Launch *)&launch->wire;
    status->version = launch->version;
    status->started_at = launch->started_at;
    status->awaited = launch->count[WIRE__OUTCOME__AWAITED];
    status->took = launch->count[WIRE__OUTCOME__TOOK];
    status->failed = launch->count[WIRE__OUTCOME__FAILED];
    if (with_receipts) {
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

    size_t bytes_left = ledger->bytes; /* of this launch and all newer ones */
    const struct launch *launch;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = TAILQ_NEXT(launch, queue)) {
        bool with_receipts = bytes_left <= MAX_DESCRIBED_BYTES;
        status->launches[status->n_launches++] = describe_launch(launch, with_receipts, arena);
        bytes_left -= launch->bytes;
    }
}

void ledger_release(struct ledger *ledger)
{
    struct launch *next;
    for (struct launch *launch = TAILQ_FIRST(&ledger->launches); launch; launch = next) {
        next = TAILQ_NEXT(launch, queue);
        forget_launch(ledger, launch);
    }
    table_release(&ledger->by_id);
    buffer_release(&ledger->matched_scopes);
    arena_release(&ledger->first_command.arena);
    *ledger = (struct ledger){0};
}
