/* A digest is the start of an HMAC-SHA-256. libcrypto is loaded at the first secret, because
 * rankenv-step has no other use for it, and loading it would slow every launch. */
#include "proto/record/reduce.h"

#include <dlfcn.h>
#include <openssl/hmac.h>
#include <openssl/opensslv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/record/capture.h"
#include "proto/util/io.h"

#ifdef OPENSSL_SHLIB_VERSION
#define LIBCRYPTO "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#else
#define LIBCRYPTO "libcrypto.so." SHLIB_VERSION_NUMBER
#endif

enum {
    DIGEST_BYTES = 12
};

static __typeof__(HMAC) *hmac;
static __typeof__(EVP_sha256) *sha256;

static int load_libcrypto(struct error *error)
{
    if (hmac && sha256)
        return 0;
    void *library = dlopen(LIBCRYPTO, RTLD_LAZY);
    if (library) {
        *(void **)&hmac = dlsym(library, "HMAC");
        *(void **)&sha256 = dlsym(library, "EVP_sha256");
    }
    return hmac && sha256 ? 0 : error_set(error, "can't conceal a secret: %s", dlerror());
}

static int conceal_variable(Wire__Variable *variable, ProtobufCBinaryData key, struct arena *arena,
                            struct error *error)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    char *text = arena_alloc(arena, 2 * DIGEST_BYTES + 1);
    if (!text)
        return error_no_memory(error);
    if (load_libcrypto(error) < 0)
        return -1;
    if (key.len == 0 || !hmac(sha256(), key.data, (int)key.len, (unsigned char *)variable->value,
                              strlen(variable->value), digest, NULL))
        return error_set(error, "OpenSSL can't make the digest of a secret");
    for (size_t i = 0; i < DIGEST_BYTES; i++)
        snprintf(text + 2 * i, sizeof "00", "%02x", digest[i]);
    variable->value = text;
    variable->form = WIRE__FORM__DIGEST;
    return 0;
}

int reduce_conceal(Wire__Snapshot *snapshot, ProtobufCBinaryData key, struct arena *arena,
                   struct error *error)
{
    for (size_t i = 0; i < snapshot->n_variables; i++)
        if (snapshot->variables[i]->form == WIRE__FORM__SECRET &&
            conceal_variable(snapshot->variables[i], key, arena, error) < 0)
            return -1;
    return 0;
}

/* `hashes` has one for each variable of the snapshot, and `known` rises. */
static int keep_differences(Wire__Snapshot *snapshot, const uint64_t *hashes, const uint64_t *known,
                            size_t known_count, struct arena *arena)
{
    uint32_t *places = arena_alloc(arena, (known_count + 1) * sizeof *places);
    if (!places)
        return -1;
    /* It first marks the places that the snapshot has, and then lists the others. */
    memset(places, 0, known_count * sizeof *places);
    size_t count = snapshot->n_variables;
    snapshot->n_variables = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *found = NULL;
        if (known_count)
            found = bsearch(&hashes[i], known, known_count, sizeof *known, capture_compare_hashes);
        if (found)
            places[found - known] = 1;
        else
            snapshot->variables[snapshot->n_variables++] = snapshot->variables[i];
    }
    snapshot->dropped = places;
    snapshot->n_dropped = 0;
    for (size_t place = 0; place < known_count; place++)
        if (!places[place])
            places[snapshot->n_dropped++] = (uint32_t)place;
    return 0;
}

static int make_base(struct reducer *reducer, const uint64_t *hashes, size_t count)
{
    reducer_release(reducer);
    reducer->hashes = calloc(count + 1, sizeof *hashes);
    if (!reducer->hashes || io_random(&reducer->base, sizeof reducer->base) < 0)
        return -1;
    reducer->base |= 1;
    reducer->base_made_ms = io_now_ms();
    reducer->count = count;
    memcpy(reducer->hashes, hashes, count * sizeof *hashes);
    qsort(reducer->hashes, count, sizeof *hashes, capture_compare_hashes);
    return 0;
}

/* A rank can't find a secret inside a value unless it has that secret by itself as well. */
static void mark_heads_secrets(const Wire__Recording *recording, Wire__Snapshot *snapshot)
{
    for (size_t i = 0; recording->n_secret_names && i < snapshot->n_variables; i++) {
        Wire__Variable *variable = snapshot->variables[i];
        uint64_t hash = table_hash(variable->name);
        if (variable->form != WIRE__FORM__PLAIN ||
            !bsearch(&hash, recording->secret_names, recording->n_secret_names, sizeof hash,
                     capture_compare_hashes))
            continue;
        variable->form = WIRE__FORM__SECRET;
        variable->template_text = "";
    }
}

int reduce_snapshot(struct reducer *reducer, const Wire__Recording *recording,
                    Wire__Snapshot *snapshot, struct arena *arena, struct error *error)
{
    mark_heads_secrets(recording, snapshot);
    if (reduce_conceal(snapshot, recording->key, arena, error) < 0)
        return -1;
    uint64_t *hashes = arena_alloc(arena, (snapshot->n_variables + 1) * sizeof *hashes);
    if (!hashes)
        return error_no_memory(error);
    for (size_t i = 0; i < snapshot->n_variables; i++)
        hashes[i] = capture_hash(snapshot->variables[i]);

    int result;
    snapshot->is_base =
        !reducer->base || io_now_ms() - reducer->base_made_ms > REDUCE_BASE_LIFETIME_MS;
    if (!snapshot->is_base)
        result = keep_differences(snapshot, hashes, reducer->hashes, reducer->count, arena);
    else if ((result = make_base(reducer, hashes, snapshot->n_variables)) == 0)
        result =
            keep_differences(snapshot, hashes, recording->expected, recording->n_expected, arena);
    snapshot->base_id = reducer->base;
    if (result == 0)
        return 0;
    reducer_release(reducer);
    return error_no_memory(error);
}

void reducer_release(struct reducer *reducer)
{
    free(reducer->hashes);
    *reducer = (struct reducer){0};
}
