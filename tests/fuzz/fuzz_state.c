/* The input is a state file's message, its length in one byte before it, and then a journal. It is
 * given a true checksum, or nothing past that check would ever run. */
#include <openssl/evp.h>
#include <stdlib.h>

#include "daemon/core/quota.h"
#include "daemon/site/journal.h"
#include "tests/fuzz/fuzz.h"

static void check_rewrite(const struct record *record, const struct buffer *file)
{
    struct buffer journal = {0};
    struct record again;
    struct error error;
    journal_rewrite(&record->map->ledger, &journal);
    record_read(file->data, file->size, &again, &error);
    if (journal_replay(&again, journal.data, journal.size) != journal.size ||
        again.map->ledger.took != record->map->ledger.took)
        abort();
    store_discard(again.map);
    record_release(&again);
    buffer_release(&journal);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer file = {0};
    struct record record;
    struct error error;
    if (size == 0 || data[0] >= size)
        return 0;
    size_t length = data[0];
    buffer_add_text(&file, "rankenv\1");
    EVP_Digest(data + 1, length, buffer_extend(&file, 32), NULL, EVP_sha256(), NULL);
    buffer_append(&file, data + 1, length);
    if (record_read(file.data, file.size, &record, &error) == 0) {
        journal_replay(&record, data + 1 + length, size - 1 - length);
        check_rewrite(&record, &file);
        store_discard(record.map);
        record_release(&record);
    }
    if (quota_total(RESOURCE_BYTES) != 0)
        abort();
    buffer_release(&file);
    return 0;
}
