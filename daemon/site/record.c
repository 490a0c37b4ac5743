#include "daemon/site/record.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/wire/state.pb-c.h"

struct header {
    char magic[7];
    uint8_t format;
    uint8_t digest[32];
};

static struct header header_for(const void *body, size_t size)
{
    struct header header = {.magic = {'r', 'a', 'n', 'k', 'e', 'n', 'v'}, .format = RECORD_FORMAT};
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

void record_write(const struct published *map, struct buffer *out)
{
    struct arena arena = {0};
    Wire__Summary summary;
    State__Map stored = STATE__MAP__INIT;
    store_summarise(map, &summary);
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

static int restore(const State__Map *stored, struct record *record, struct error *error)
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
    *record =
        (struct record){.map = map, .older = xcalloc(stored->n_versions, sizeof(struct blob *))};
    for (size_t i = 1; i < stored->n_versions; i++)
        if (stored->versions[i]->rules.len)
            record->older[record->older_count++] =
                blob_create(map->owner, stored->versions[i]->number, &stored->versions[i]->rules);
    return 0;
}

int record_read(const void *data, size_t size, struct record *record, struct error *error)
{
    struct header found;
    if (size < sizeof found)
        return error_set(error, "it is cut short");
    const uint8_t *body = (const uint8_t *)data + sizeof found;
    struct header expected = header_for(body, size - sizeof found);
    memcpy(&found, data, sizeof found);
    if (memcmp(found.magic, expected.magic, sizeof found.magic) != 0)
        return error_set(error, "it is not a state file");
    if (found.format > RECORD_FORMAT) {
        error_set(error, "it has format %d and this rankenvd reads up to %d", found.format,
                  RECORD_FORMAT);
        return RECORD_NEWER;
    }
    if (memcmp(&found, &expected, sizeof found) != 0)
        return error_set(error, "its checksum is wrong");

    State__Map *stored = state__map__unpack(NULL, size - sizeof found, body);
    int result = stored ? restore(stored, record, error) : error_set(error, "it is malformed");
    state__map__free_unpacked(stored, NULL);
    return result;
}

void record_release(struct record *record)
{
    for (size_t i = 0; i < record->older_count; i++)
        blob_drop(record->older[i]);
    free(record->older);
}
