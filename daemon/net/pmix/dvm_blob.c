/* The cipher is AES-256-GCM. We keep each published frame, to recognise it when it is sent again.
 */
#include "daemon/net/pmix/dvm_blob.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/core/node.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    KEEP_UNUSED_MS = 10 * 60 * 1000,
    MAX_TOTAL_BYTES = 64 * 1024 * 1024,
    GCM_TAG_SIZE = 16,
    GCM_NONCE_SIZE = 12,
};

struct dvm_blob {
    struct dvm_kvs *kvs;
    char name[DVM_KVS_KEY_SIZE];
    struct key key;
    struct buffer frame;
    struct event *expiry;
    TAILQ_ENTRY(dvm_blob) queue;
};

/* The one used longest ago comes first. */
static TAILQ_HEAD(, dvm_blob) blobs = TAILQ_HEAD_INITIALIZER(blobs);
static size_t total_bytes;

/* No key encrypts twice, so one nonce does for all. */
static const uint8_t nonce[GCM_NONCE_SIZE];

/* Encryption writes the tag, and decryption checks it. Returns 0 or -1. */
static int run_cipher(bool encrypting, const struct key *key, const uint8_t *in, size_t size,
                      uint8_t *out, uint8_t *tag)
{
    if (size > INT_MAX)
        return -1;
    EVP_CIPHER_CTX *cipher = check_oom(EVP_CIPHER_CTX_new());
    int length;
    int result = -1;
    if (!EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, encrypting))
        goto out;
    if (!EVP_CipherUpdate(cipher, out, &length, in, (int)size))
        goto out;
    if (!encrypting && EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, GCM_TAG_SIZE, tag) <= 0)
        goto out;
    if (!EVP_CipherFinal_ex(cipher, out + size, &length))
        goto out;
    if (encrypting && EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, GCM_TAG_SIZE, tag) <= 0)
        goto out;
    result = 0;
out:
    EVP_CIPHER_CTX_free(cipher);
    return result;
}

int dvm_blob_encrypt(const void *plain, size_t size, struct key *key, struct buffer *encrypted)
{
    if (io_random(key, sizeof *key) < 0)
        return -1;
    uint8_t *out = check_oom(buffer_extend(encrypted, size + GCM_TAG_SIZE));
    return run_cipher(true, key, plain, size, out, out + size);
}

int dvm_blob_decrypt(const uint8_t *encrypted, size_t size, const struct key *key,
                     struct buffer *plain)
{
    if (size <= GCM_TAG_SIZE)
        return -1;
    size -= GCM_TAG_SIZE;
    size_t size_before = plain->size;
    uint8_t *out = check_oom(buffer_extend(plain, size));
    if (run_cipher(false, key, encrypted, size, out, (uint8_t *)encrypted + size) < 0) {
        buffer_truncate(plain, size_before);
        return -1;
    }
    return 0;
}

static void free_blob(struct dvm_blob *blob)
{
    TAILQ_REMOVE(&blobs, blob, queue);
    total_bytes -= blob->frame.size;
    buffer_release(&blob->frame);
    event_free(blob->expiry);
    explicit_bzero(&blob->key, sizeof blob->key);
    free(blob);
}

static void unpublish_blob(struct dvm_blob *blob)
{
    dvm_kvs_remove(blob->kvs, blob->name);
    free_blob(blob);
}

static void on_blob_expiry(evutil_socket_t unused, short what, void *blob)
{
    unpublish_blob(blob);
}

static struct dvm_blob *find_blob(const struct dvm_kvs *kvs, const struct buffer *frame)
{
    for (struct dvm_blob *blob = TAILQ_FIRST(&blobs); blob; blob = TAILQ_NEXT(blob, queue)) {
        if (blob->kvs != kvs || blob->frame.size != frame->size)
            continue;
        if (memcmp(blob->frame.data, frame->data, frame->size) == 0)
            return blob;
    }
    return NULL;
}

static void make_room(size_t size)
{
    struct dvm_blob *oldest = TAILQ_FIRST(&blobs);
    while (oldest && total_bytes + size > MAX_TOTAL_BYTES) {
        struct dvm_blob *next = TAILQ_NEXT(oldest, queue);
        unpublish_blob(oldest);
        oldest = next;
    }
}

/* Returns a published blob that is not yet in the list, or NULL. */
static struct dvm_blob *create_blob(struct dvm_kvs *kvs, const struct buffer *frame)
{
    struct error ignored;
    char id[MAP_ID_LENGTH + 1];
    if (ticket_new_id(id, &ignored) < 0)
        return NULL;
    struct buffer encrypted = {0};
    struct dvm_blob *blob = xcalloc(1, sizeof *blob);
    if (dvm_blob_encrypt(frame->data, frame->size, &blob->key, &encrypted) < 0) {
        buffer_release(&encrypted);
        free(blob);
        return NULL;
    }
    make_room(frame->size);
    blob->kvs = kvs;
    blob->expiry = timer_new(on_blob_expiry, blob);
    snprintf(blob->name, sizeof blob->name, "rankenv.parcel.%s", id);
    check_oom_status(buffer_append(&blob->frame, frame->data, frame->size));
    total_bytes += frame->size;
    dvm_kvs_keep(kvs, blob->name, encrypted.data, encrypted.size);
    buffer_release(&encrypted);
    return blob;
}

int dvm_blob_publish(struct dvm_kvs *kvs, const struct buffer *frame,
                     Wire__BlobReference *reference)
{
    struct dvm_blob *blob = find_blob(kvs, frame);
    if (blob)
        TAILQ_REMOVE(&blobs, blob, queue);
    else
        blob = create_blob(kvs, frame);
    if (!blob)
        return -1;
    TAILQ_INSERT_TAIL(&blobs, blob, queue);
    timer_start(blob->expiry, KEEP_UNUSED_MS);
    reference->name = blob->name;
    reference->key = (ProtobufCBinaryData){.len = KEY_SIZE, .data = blob->key.bytes};
    return 0;
}

void dvm_blob_forget_all(const struct dvm_kvs *kvs)
{
    struct dvm_blob *blob = TAILQ_FIRST(&blobs);
    while (blob) {
        struct dvm_blob *next = TAILQ_NEXT(blob, queue);
        if (blob->kvs == kvs)
            free_blob(blob);
        blob = next;
    }
}
