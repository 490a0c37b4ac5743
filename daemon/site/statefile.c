#include "daemon/site/statefile.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/state.pb-c.h"

struct header {
    char magic[7];
    uint8_t format;
    uint8_t digest[32];
};

static struct header header_for(const void *body, size_t size)
{
    struct header header = {.magic = {'r', 'a', 'n', 'k', 'e', 'n', 'v'},
                            .format = STATEFILE_FORMAT};
    EVP_Digest(body, size, header.digest, NULL, EVP_sha256(), NULL);
    return header;
}

static void add_version(State__Map *stored, struct blob *rules, struct arena *arena)
{
    if (!rules)
        return;
    for (size_t i = 0; i < stored->n_versions; i++)
        if (stored->versions[i]->number == rules->version)
            return;
    State__Version *version = check_oom(arena_alloc(arena, sizeof *version));
    state__version__init(version);
    version->number = rules->version;
    version->rules = blob_bytes(rules);
    stored->versions[stored->n_versions++] = version;
}

void statefile_encode_map(const struct published *map, struct buffer *out)
{
    struct arena arena = {0};
    Wire__Summary summary;
    State__Map stored = STATE__MAP__INIT;
    store_fill_summary(map, &summary);
    stored.summary = &summary;
    stored.job = (Wire__Process *)&map->job;
    stored.versions =
        check_oom(arena_alloc(&arena, (map->ledger.by_id.count + 1) * sizeof(State__Version *)));
    add_version(&stored, map->rules, &arena);
    for (const struct launch *launch = TAILQ_FIRST(&map->ledger.launches); launch;
         launch = TAILQ_NEXT(launch, queue))
        add_version(&stored, launch->rules, &arena);

    size_t size = state__map__get_packed_size(&stored);
    uint8_t *space = check_oom(buffer_extend(out, sizeof(struct header) + size));
    state__map__pack(&stored, space + sizeof(struct header));
    struct header header = header_for(space + sizeof header, size);
    memcpy(space, &header, sizeof header);
    arena_release(&arena);
}

static int restore(const State__Map *stored, struct stored_map *record, struct error *error)
{
    const Wire__Summary *summary = stored->summary;
    struct ticket ticket;
    if (!summary || !stored->n_versions || !stored->versions[0]->rules.len ||
        ticket_parse(summary->ticket, &ticket, error) < 0)
        return error_set(error, "it holds no map");
    struct published *map =
        store_create(ticket.id, summary->owner, summary->ticket, summary->name, summary->outer);
    map->published_at = summary->published_at;
    map->expires_at = summary->expires_at;
    map->held = summary->held;
    if (stored->job) {
        map->job.pid = stored->job->pid;
        map->job.start_ticks = stored->job->start_ticks;
    }
    map->rules = blob_create(map->owner, stored->versions[0]->number, &stored->versions[0]->rules);
    *record = (struct stored_map){.map = map,
                                  .older = xcalloc(stored->n_versions, sizeof(struct blob *))};
    for (size_t i = 1; i < stored->n_versions; i++)
        if (stored->versions[i]->rules.len)
            record->older[record->older_count++] =
                blob_create(map->owner, stored->versions[i]->number, &stored->versions[i]->rules);
    return 0;
}

int statefile_decode_map(const void *data, size_t size, struct stored_map *record,
                         struct error *error)
{
    struct header found;
    if (size < sizeof found)
        return error_set(error, "it is cut short");
    const uint8_t *body = (const uint8_t *)data + sizeof found;
    struct header expected = header_for(body, size - sizeof found);
    memcpy(&found, data, sizeof found);
    if (memcmp(found.magic, expected.magic, sizeof found.magic) != 0)
        return error_set(error, "it is not a state file");
    if (found.format > STATEFILE_FORMAT) {
        error_set(error, "it has format %d and this rankenvd reads up to %d", found.format,
                  STATEFILE_FORMAT);
        return STATEFILE_TOO_NEW;
    }
    if (memcmp(&found, &expected, sizeof found) != 0)
        return error_set(error, "its checksum is wrong");

    State__Map *stored = state__map__unpack(NULL, size - sizeof found, body);
    int result = stored ? restore(stored, record, error) : error_set(error, "it is malformed");
    state__map__free_unpacked(stored, NULL);
    return result;
}

void statefile_release_map(struct stored_map *record)
{
    for (size_t i = 0; i < record->older_count; i++)
        blob_drop(record->older[i]);
    free(record->older);
}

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

void statefile_encode_report(const struct launch *launch, const Wire__Report *report,
                             struct buffer *out)
{
    Wire__Report copy = WIRE__REPORT__INIT;
    if (report)
        copy = *report;
    add_report(launch, &copy, time(NULL), out);
}

void statefile_encode_ledger(const struct ledger *ledger, struct buffer *out)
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

static struct blob *find_version(const struct stored_map *record, uint32_t version)
{
    for (size_t i = 0; i < record->older_count; i++)
        if (record->older[i]->version == version)
            return record->older[i];
    return record->map->rules->version == version ? record->map->rules : NULL;
}

static int replay_report(const struct stored_map *record, const State__Entry *entry)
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

size_t statefile_replay_journal(const struct stored_map *record, const void *data, size_t size)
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
