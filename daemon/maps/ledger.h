/* The launches of one published map: the version that each is pinned to, and who took it. Finished
 * launches are forgotten oldest first, but stay in the totals. A zeroed ledger is empty. */
#pragma once

#include <sys/queue.h>

#include "daemon/core/blob.h"
#include "daemon/maps/waiters.h"
#include "proto/wire/receipts.h"

enum {
    OUTCOMES = WIRE__OUTCOME__CHOSE + 1
};

struct launch {
    Wire__Launch wire;
    uint32_t version;
    struct blob *rules; /* NULL once no rank can need that version */
    struct blob *site_rules;
    int64_t started_at;
    struct receipts receipts;
    struct buffer seen[OUTCOMES]; /* a bit for each rank */
    uint32_t count[OUTCOMES];
    uint64_t spoken_for; /* the ranks in the groups whose leaders have reported */
    struct buffer matched_scopes;
    struct waiters waiters;
    size_t bytes;
    TAILQ_ENTRY(launch) queue;
};

struct ledger {
    TAILQ_HEAD(, launch) launches; /* oldest first */
    struct table by_id;
    uint64_t total;
    uint64_t took;
    uint64_t incomplete;
    uint32_t matched_version;
    struct buffer matched_scopes;
    size_t bytes; /* roughly, in memory */
};

struct launch *ledger_find(const struct ledger *ledger, const char *id);
struct launch *ledger_open(struct ledger *ledger, const Wire__Launch *launch, uint32_t version);
/* The report has passed receipts_check_report. A rank that reports twice counts once. */
int ledger_record(struct ledger *ledger, struct launch *launch, const Wire__Report *report,
                  struct error *error);
bool launch_is_complete(const struct launch *launch);
/* The first with this outcome, or NULL. */
const Wire__Receipt *ledger_first_receipt(const struct launch *launch, Wire__Outcome outcome);

/* Forgets what is past its limits. `hard` forgets every launch that is over. */
void ledger_trim(struct ledger *ledger, bool hard);
/* Lets go of the rules of launches that are over, now that the map has a newer version. */
void ledger_unpin(struct ledger *ledger);

/* Fills in all but the summary. It points into the ledger and the arena. */
void ledger_describe(const struct ledger *ledger, uint32_t version, Wire__Status *status,
                     struct arena *arena);
void ledger_release(struct ledger *ledger);
