/* Large messages of the PMIx transport.
 *
 * Each is encrypted with a key of its own and published once in the DVM's store, as a blob. Every
 * daemon that is to get it is sent the blob's name and key over its TLS session. So a map enters
 * the DVM once for each version, however many nodes fetch it. */
#pragma once

#include "daemon/net/keyfile.h"
#include "daemon/net/pmix/dvm_kvs.h"
#include "proto/wire/message.h"

/* Publishes the frame unless the store holds the same already. Returns 0 or -1. `reference` then
 * points into memory that is valid until the next call. */
int dvm_blob_publish(struct dvm_kvs *kvs, const struct buffer *frame,
                     Wire__BlobReference *reference);
/* Frees our records of the blobs in a store that has closed, or is about to. */
void dvm_blob_forget_all(const struct dvm_kvs *kvs);

/* Makes a new key, and appends the encrypted bytes. Returns 0, or -1 if the system has no random
 * bytes. */
int dvm_blob_encrypt(const void *plain, size_t size, struct key *key, struct buffer *encrypted);
/* Appends the plain bytes. Returns -1, and appends none, unless this key encrypted exactly these.
 */
int dvm_blob_decrypt(const uint8_t *encrypted, size_t size, const struct key *key,
                     struct buffer *plain);
