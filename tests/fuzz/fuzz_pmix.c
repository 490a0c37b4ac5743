/* A rendezvous file gives a URI that rankenv-pmix reads alike. Sealed bytes come back as they were,
 * and bytes that nobody sealed open to nothing. */
#include <stdlib.h>
#include <string.h>

#include "daemon/net/pmix/seal.h"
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

static void check_seal(const uint8_t *data, size_t size)
{
    struct key key;
    struct buffer sealed = {0}, plain = {0};
    if (seal_make(data, size, &key, &sealed) < 0 || seal_open(data, size, &key, &plain) == 0 ||
        seal_open((const uint8_t *)sealed.data, sealed.size, &key, &plain) < 0 ||
        plain.size != size || memcmp(plain.data, data, size) != 0)
        abort();
    buffer_release(&sealed);
    buffer_release(&plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_rendezvous(data, size);
    if (size > 0)
        check_seal(data, size);
    return 0;
}
