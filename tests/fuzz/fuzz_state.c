/* The input is a state file's message, its length in one byte before it, and then a journal. It is
 * given a true checksum, or nothing past that check would ever run. */
#include <openssl/evp.h>
#include <stdlib.h>

#include "daemon/core/quota.h"
#include "daemon/site/statefile.h"
#include "tests/fuzz/fuzz.h"

static void check_rewrite(const struct stored_map *record, const struct buffer *file)
{
    struct buffer journal = {0};
    struct stored_map again;
    struct error error;
    statefile_encode_ledger(&record->map->ledger, &journal);
    statefile_decode_map(file->data, file->size, &again, &error);
    if (statefile_replay_journal(&again, journal.data, journal.size) != journal.size ||
        again.map->ledger.took != record->map->ledger.took)
        abort();
    store_discard(again.map);
    statefile_release_map(&again);
    buffer_release(&journal);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer file = {0};
    struct stored_map record;
    struct error error;
    if (size == 0 || data[0] >= size)
        return 0;
    size_t length = data[0];
    buffer_add_text(&file, "rankenv\1");
    EVP_Digest(data + 1, length, buffer_extend(&file, 32), NULL, EVP_sha256(), NULL);
    buffer_append(&file, data + 1, length);
    if (statefile_decode_map(file.data, file.size, &record, &error) == 0) {
        statefile_replay_journal(&record, data + 1 + length, size - 1 - length);
        check_rewrite(&record, &file);
        store_discard(record.map);
        statefile_release_map(&record);
    }
    if (quota_total(RESOURCE_BYTES) != 0)
        abort();
    buffer_release(&file);
    return 0;
}
