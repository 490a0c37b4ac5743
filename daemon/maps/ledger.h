/* The launches of one published map: the version that each is pinned to, and its ranks' receipts.
 * Finished launches are forgotten, oldest first, but stay in the totals. A zeroed ledger is empty.
 * The ledger owns its launches, and ledger_trim may free any of them. */
#pragma once

#include <sys/queue.h>

#include "daemon/core/blob.h"
#include "daemon/maps/snapshots.h"
#include "daemon/maps/waiters.h"
#include "proto/wire/receipts.h"

enum {
    LEDGER_OUTCOME_COUNT = WIRE__OUTCOME__CHOSE + 1
};

struct launch {
    Wire__Launch wire;
    uint32_t version;
    struct blob *rules; /* NULL once no rank can need that version */
    struct blob *site_rules;
    int64_t started_at;
    struct receipts receipts;
    struct buffer ranks_seen[LEDGER_OUTCOME_COUNT]; /* a bit set for each Wire__Outcome */
    uint32_t count[LEDGER_OUTCOME_COUNT]; /* of ranks, or of hosts where ranks have no numbers */
    uint64_t ranks_in_groups;             /* in the groups whose leaders have reported */
    struct buffer matched_scopes;         /* a bit set of the scopes that some rank matched */
    struct waiters waiters;
    struct reducer reducer; /* for the ranks of this node */
    struct comparison comparison;
    size_t bytes; /* its share of the ledger's */
    TAILQ_ENTRY(launch) queue;
};

struct ledger {
    TAILQ_HEAD(, launch) launches; /* oldest first */
    struct table by_id;
    size_t bytes; /* roughly, in memory */
    /* The first of a loop of ssh commands, which are a launch each but are compared together. */
    struct comparison first_command;
    uint32_t first_command_version;

    /* Totals, which include the launches that were forgotten. */
    uint64_t total;               /* launches */
    uint64_t incomplete;          /* launches */
    uint64_t took;                /* ranks */
    uint32_t matched_version;     /* the newest version that has been reported on */
    struct buffer matched_scopes; /* of all launches of that version */
};

/* Returns NULL if there is no such launch. */
struct launch *ledger_find(const struct ledger *ledger, const char *id);
/* Adds a launch, with a copy of `wire`. The caller then gives it its rules. */
struct launch *ledger_open(struct ledger *ledger, const Wire__Launch *wire, uint32_t version);
/* Adds the receipts of a report that has passed receipts_check_report. A rank that reports twice
 * counts once. Returns 0, or -1 if the report's version or size is not the launch's. */
int ledger_record(struct ledger *ledger, struct launch *launch, const Wire__Report *report,
                  struct error *error);

/* Whether every rank has taken the map. */
bool ledger_launch_is_complete(const struct launch *launch);
/* Returns NULL if the launch has no receipt with this outcome. */
const Wire__Receipt *ledger_first_receipt(const struct launch *launch, Wire__Outcome outcome);

/* Forgets launches while the ledger is past its limits. With `all_finished`, it also forgets every
 * launch that is complete or has failed. */
void ledger_trim(struct ledger *ledger, bool all_finished);
/* Drops the rules of the launches that can start no more ranks. Call it when the map has got a
 * newer version. */
void ledger_unpin(struct ledger *ledger);

/* Fills in all of `status` but the summary. `version` is the map's current one. The result points
 * into the ledger and the arena. */
void ledger_describe(const struct ledger *ledger, uint32_t version, Wire__Status *status,
                     struct arena *arena);
/* Fails whoever still waits for a launch's rendezvous, and leaves the ledger empty. */
void ledger_release(struct ledger *ledger);
