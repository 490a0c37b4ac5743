#include "daemon/site/journal.h"

#include <time.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/state.pb-c.h"

static void add_entry(const State__Entry *entry, struct buffer *out)
{
    struct error too_large; /* then only this record is lost */
    frame_pack(&entry->base, out, &too_large);
}

static void add_report(const struct launch *launch, Wire__Report *report, int64_t when,
                       struct buffer *out)
{
    State__Entry entry = STATE__ENTRY__INIT;
    report->ticket = "";
    report->launch = (Wire__Launch *)&launch->wire;
    report->version = launch->version;
    entry.time = when;
    entry.report = report;
    add_entry(&entry, out);
}

void journal_add(const struct launch *launch, const Wire__Report *report, struct buffer *out)
{
    Wire__Report copy = WIRE__REPORT__INIT;
    if (report)
        copy = *report;
    add_report(launch, &copy, time(NULL), out);
}

void journal_rewrite(const struct ledger *ledger, struct buffer *out)
{
    for (const struct launch *launch = TAILQ_FIRST(&ledger->launches); launch;
         launch = TAILQ_NEXT(launch, queue)) {
        Wire__Report report = WIRE__REPORT__INIT;
        report.receipts = receipts_list(&launch->receipts, &report.n_receipts);
        report.matched_scopes = message_bytes(&launch->matched_scopes);
        add_report(launch, &report, launch->started_at, out);
    }
    State__Totals totals = STATE__TOTALS__INIT;
    totals.launches = ledger->total;
    totals.took = ledger->took;
    totals.incomplete = ledger->incomplete;
    totals.matched_version = ledger->matched_version;
    totals.matched_scopes = message_bytes(&ledger->matched_scopes);
    State__Entry entry = STATE__ENTRY__INIT;
    entry.totals = &totals;
    add_entry(&entry, out);
}

static struct blob *find_version(const struct record *record, uint32_t version)
{
    for (size_t i = 0; i < record->older_count; i++)
        if (record->older[i]->version == version)
            return record->older[i];
    return record->map->rules->version == version ? record->map->rules : NULL;
}

static int replay_report(const struct record *record, const State__Entry *entry)
{
    struct error error;
    struct published *map = record->map;
    const Wire__Report *report = entry->report;
    if (receipts_check_report(report, &error) < 0)
        return -1;
    struct launch *launch = ledger_find(&map->ledger, report->launch->id);
    if (!launch) {
        ledger_trim(&map->ledger, false);
        launch = ledger_open(&map->ledger, report->launch, report->version);
        launch->rules = blob_share(find_version(record, report->version));
        launch->site_rules = blob_share(store_site_rules(map));
        launch->started_at = entry->time;
    }
    return ledger_record(&map->ledger, launch, report, &error);
}

static void replay_totals(struct ledger *ledger, const State__Totals *totals)
{
    ledger->total = totals->launches;
    ledger->took = totals->took;
    ledger->incomplete = totals->incomplete;
    ledger->matched_version = totals->matched_version;
    buffer_truncate(&ledger->matched_scopes, 0);
    check_oom_status(bitset_merge(&ledger->matched_scopes, totals->matched_scopes.data,
                                  totals->matched_scopes.len));
}

size_t journal_replay(const struct record *record, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t at = 0;
    for (bool sound = true; sound && at < size;) {
        struct arena arena = {0};
        size_t used = 0;
        const State__Entry *entry =
            frame_read(&state__entry__descriptor, bytes + at, size - at, &used, &arena);
        sound = entry && (!entry->report || replay_report(record, entry) == 0);
        if (sound && entry->totals)
            replay_totals(&record->map->ledger, entry->totals);
        if (sound)
            at += used;
        arena_release(&arena);
    }
    return at;
}
