/* A journal is replayed through the same checks and ledger functions as reports from the network,
 * so it needs no checksum to be safe to read. */
#include "daemon/site/statefile.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/state.pb-c.h"

/* The map file */

struct map_file_header {
    char magic[7];
    uint8_t format;
    uint8_t digest[SHA256_DIGEST_LENGTH];
};

static struct map_file_header make_header(const void *body, size_t size)
{
    struct map_file_header header = {.magic = {'r', 'a', 'n', 'k', 'e', 'n', 'v'},
                                     .format = STATEFILE_FORMAT};
    EVP_Digest(body, size, header.digest, NULL, EVP_sha256(), NULL);
    return header;
}

/* Does nothing if `rules` is NULL, or the message has that version already. */
static void add_version(State__Map *message, struct blob *rules, struct arena *arena)
{
    if (!rules)
        return;
    for (size_t i = 0; i < message->n_versions; i++)
        if (message->versions[i]->number == rules->version)
            return;
    State__Version *version = check_oom(arena_alloc(arena, sizeof *version));
    state__version__init(version);
    version->number = rules->version;
    version->rules = blob_bytes(rules);
    message->versions[message->n_versions++] = version;
}

void statefile_encode_map(const struct published_map *map, struct blob *new_rules,
                          struct buffer *out)
{
    struct arena arena = {0};
    Wire__Summary summary;
    State__Map message = STATE__MAP__INIT;
    store_fill_summary(map, &summary);
    if (new_rules) {
        summary.version = new_rules->version;
        summary.bytes = new_rules->size;
    }
    message.summary = &summary;
    message.job = (Wire__Process *)&map->job;

    size_t max_versions = map->ledger.by_id.count + 2;
    message.versions = check_oom(arena_alloc(&arena, max_versions * sizeof(State__Version *)));
    add_version(&message, new_rules, &arena);
    add_version(&message, map->rules, &arena);
    const struct launch *launch;
    for (launch = TAILQ_FIRST(&map->ledger.launches); launch; launch = TAILQ_NEXT(launch, queue))
        add_version(&message, launch->rules, &arena);

    struct map_file_header header;
    size_t body_size = state__map__get_packed_size(&message);
    uint8_t *file = check_oom(buffer_extend(out, sizeof header + body_size));
    uint8_t *body = file + sizeof header;
    state__map__pack(&message, body);
    header = make_header(body, body_size);
    memcpy(file, &header, sizeof header);
    arena_release(&arena);
}

static int restore_map(const State__Map *message, struct stored_map *stored, struct error *error)
{
    const Wire__Summary *summary = message->summary;
    struct ticket ticket;
    bool has_rules = message->n_versions > 0 && message->versions[0]->rules.len > 0;
    if (!summary || !has_rules || ticket_parse(summary->ticket, &ticket, error) < 0)
        return error_set(error, "it holds no map");

    struct published_map *map =
        store_create(ticket.id, summary->owner, summary->ticket, summary->name, summary->outer);
    map->published_at = summary->published_at;
    map->expires_at = summary->expires_at;
    map->held = summary->held;
    if (message->job) {
        map->job.pid = message->job->pid;
        map->job.start_ticks = message->job->start_ticks;
    }
    const State__Version *current = message->versions[0];
    map->rules = blob_create(map->owner, current->number, &current->rules);

    *stored = (struct stored_map){.map = map};
    stored->older = xcalloc(message->n_versions, sizeof(struct blob *));
    for (size_t i = 1; i < message->n_versions; i++) {
        const State__Version *version = message->versions[i];
        struct blob *rules = blob_create(map->owner, version->number, &version->rules);
        if (rules)
            stored->older[stored->older_count++] = rules;
    }
    return 0;
}

int statefile_decode_map(const void *data, size_t size, struct stored_map *stored,
                         struct error *error)
{
    struct map_file_header found;
    if (size < sizeof found)
        return error_set(error, "it is cut short");
    memcpy(&found, data, sizeof found);
    const uint8_t *body = (const uint8_t *)data + sizeof found;
    size_t body_size = size - sizeof found;

    struct map_file_header expected = make_header(body, body_size);
    if (memcmp(found.magic, expected.magic, sizeof found.magic) != 0)
        return error_set(error, "it is not a state file");
    if (found.format > STATEFILE_FORMAT) {
        error_set(error, "it has format %d and this rankenvd reads up to %d", found.format,
                  STATEFILE_FORMAT);
        return STATEFILE_TOO_NEW;
    }
    if (memcmp(&found, &expected, sizeof found) != 0)
        return error_set(error, "its checksum is wrong");

    State__Map *message = state__map__unpack(NULL, body_size, body);
    if (!message)
        return error_set(error, "it is malformed");
    int result = restore_map(message, stored, error);
    state__map__free_unpacked(message, NULL);
    return result;
}

void statefile_release_map(struct stored_map *stored)
{
    for (size_t i = 0; i < stored->older_count; i++)
        blob_drop(stored->older[i]);
    free(stored->older);
}

/* The journal */

/* An entry that is too large for a frame is left out, and the rest of the journal stays good. */
static void append_entry(const State__Entry *entry, struct buffer *out)
{
    struct error ignored;
    frame_pack(&entry->base, out, &ignored);
}

/* Fills in the report's launch and version. The ticket is in the map file, and is left out here. */
static void append_report(const struct launch *launch, Wire__Report *report, int64_t when,
                          struct buffer *out)
{
    State__Entry entry = STATE__ENTRY__INIT;
    report->ticket = "";
    report->launch = (Wire__Launch *)&launch->wire;
    report->version = launch->version;
    entry.time = when;
    entry.report = report;
    append_entry(&entry, out);
}

void statefile_encode_report(const struct launch *launch, const Wire__Report *report,
                             struct buffer *out)
{
    Wire__Report copy = WIRE__REPORT__INIT;
    if (report)
        copy = *report;
    append_report(launch, &copy, time(NULL), out);
}

void statefile_encode_ledger(const struct ledger *ledger, struct buffer *out)
{
    const struct launch *launch;
    for (launch = TAILQ_FIRST(&ledger->launches); launch; launch = TAILQ_NEXT(launch, queue)) {
        Wire__Report report = WIRE__REPORT__INIT;
        report.receipts = receipts_list(&launch->receipts, &report.n_receipts);
        report.matched_scopes = message_bytes(&launch->matched_scopes);
        append_report(launch, &report, launch->started_at, out);
    }

    State__Totals totals = STATE__TOTALS__INIT;
    totals.launches = ledger->total;
    totals.took = ledger->took;
    totals.incomplete = ledger->incomplete;
    totals.matched_version = ledger->matched_version;
    totals.matched_scopes = message_bytes(&ledger->matched_scopes);
    State__Entry entry = STATE__ENTRY__INIT;
    entry.totals = &totals;
    append_entry(&entry, out);
}

/* Returns NULL if the map file doesn't have that version. */
static struct blob *find_version(const struct stored_map *stored, uint32_t version)
{
    for (size_t i = 0; i < stored->older_count; i++)
        if (stored->older[i]->version == version)
            return stored->older[i];
    return stored->map->rules->version == version ? stored->map->rules : NULL;
}

/* Before Receipt.host_index was added, a launch with no size kept that number in Receipt.app, for
 * every outcome but JOINED. Those journals are of format 1 too. No later one has an app there. */
static void move_old_host_indexes(Wire__Report *report)
{
    if (report->launch->size > 0)
        return;
    for (size_t i = 0; i < report->n_receipts; i++) {
        Wire__Receipt *receipt = report->receipts[i];
        if (receipt->outcome == WIRE__OUTCOME__JOINED || receipt->app == 0)
            continue;
        receipt->host_index = receipt->app;
        receipt->app = 0;
    }
}

static int replay_report(const struct stored_map *stored, Wire__Report *report, int64_t when)
{
    struct error ignored;
    struct published_map *map = stored->map;
    if (receipts_check_report(report, &ignored) < 0)
        return -1;
    move_old_host_indexes(report);

    struct launch *launch = ledger_find(&map->ledger, report->launch->id);
    if (!launch) {
        ledger_trim(&map->ledger, false);
        launch = ledger_open(&map->ledger, report->launch, report->version);
        launch->rules = blob_share(find_version(stored, report->version));
        launch->site_rules = blob_share(store_site_rules(map));
        launch->started_at = when;
    }
    return ledger_record(&map->ledger, launch, report, &ignored);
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

/* Replays the entry at the start of `data`. Returns its size, or 0 if it is not sound. */
static size_t replay_entry(const struct stored_map *stored, const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    size_t result = 0;
    size_t entry_size = 0;
    State__Entry *entry = frame_read(&state__entry__descriptor, data, size, &entry_size, &arena);
    if (!entry)
        goto out;
    if (entry->report && replay_report(stored, entry->report, entry->time) < 0)
        goto out;
    if (entry->totals)
        replay_totals(&stored->map->ledger, entry->totals);
    result = entry_size;
out:
    arena_release(&arena);
    return result;
}

size_t statefile_replay_journal(const struct stored_map *stored, const void *data, size_t size)
{
    size_t offset = 0;
    while (offset < size) {
        size_t entry_size = replay_entry(stored, (const uint8_t *)data + offset, size - offset);
        if (entry_size == 0)
            break;
        offset += entry_size;
    }
    return offset;
}
