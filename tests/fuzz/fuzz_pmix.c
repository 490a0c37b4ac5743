/* The input is a rendezvous file, whose URI rankenv-pmix must read as the daemon did. It is also a
 * blob, which must survive encryption, and must not decrypt as it is. */
#include <stdlib.h>
#include <string.h>

#include "daemon/net/pmix/dvm_blob.h"
#include "proto/wire/prrte_server.h"
#include "tests/fuzz/fuzz.h"

static void check_rendezvous(const uint8_t *data, size_t size)
{
    struct prrte_server file, uri;
    char *text = strndup((const char *)data, size);
    if (prrte_server_parse_file(text, &file) &&
        (!prrte_server_parse_uri(file.uri, &uri) || uri.rank != file.rank ||
         strcmp(uri.dvm, file.dvm) != 0 || file.process.pid <= 0))
        abort();
    free(text);
}

static void check_encryption(const uint8_t *data, size_t size)
{
    struct key key;
    struct buffer encrypted = {0}, plain = {0};
    if (dvm_blob_encrypt(data, size, &key, &encrypted) < 0)
        abort();
    if (dvm_blob_decrypt(data, size, &key, &plain) == 0)
        abort();
    if (dvm_blob_decrypt((const uint8_t *)encrypted.data, encrypted.size, &key, &plain) < 0)
        abort();
    if (plain.size != size || memcmp(plain.data, data, size) != 0)
        abort();
    buffer_release(&encrypted);
    buffer_release(&plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_rendezvous(data, size);
    if (size > 0)
        check_encryption(data, size);
    return 0;
}
