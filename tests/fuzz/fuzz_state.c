/* The input is a state file's message, its length in one byte before it, and then a journal. It is
 * given a true checksum, or nothing past that check would ever run. */
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "daemon/core/quota.h"
#include "daemon/site/statefile.h"
#include "tests/fuzz/fuzz.h"

/* A journal that is rewritten from the ledger must replay whole, and to the same total. */
static void check_rewrite(const struct stored_map *stored, const struct buffer *file)
{
    struct buffer journal = {0};
    struct stored_map again;
    struct error error;
    statefile_encode_ledger(&stored->map->ledger, &journal);
    statefile_decode_map(file->data, file->size, &again, &error);
    if (statefile_replay_journal(&again, journal.data, journal.size) != journal.size ||
        again.map->ledger.took != stored->map->ledger.took)
        abort();
    store_discard(again.map);
    statefile_release_map(&again);
    buffer_release(&journal);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer file = {0};
    struct stored_map stored;
    struct error error;
    if (size == 0 || data[0] >= size)
        return 0;
    size_t length = data[0];
    buffer_add_text(&file, "rankenv\1");
    EVP_Digest(data + 1, length, buffer_extend(&file, SHA256_DIGEST_LENGTH), NULL, EVP_sha256(),
               NULL);
    buffer_append(&file, data + 1, length);
    if (statefile_decode_map(file.data, file.size, &stored, &error) == 0) {
        statefile_replay_journal(&stored, data + 1 + length, size - 1 - length);
        check_rewrite(&stored, &file);
        store_discard(stored.map);
        statefile_release_map(&stored);
    }
    if (quota_total(RESOURCE_BYTES) != 0)
        abort();
    buffer_release(&file);
    return 0;
}
