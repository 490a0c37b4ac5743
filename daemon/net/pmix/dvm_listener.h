/* Receives the connect requests for this daemon that come through one DVM's store.
 *
 * Diallers can't share a key, since an awaited key may be published only once. So the listener
 * awaits a new key for each request, and offers its name as a token under one of a few keys that
 * diallers know. The store gives a token to only one of them, and the others try again. */
#pragma once

#include "daemon/net/pmix/dvm_kvs.h"

enum {
    DVM_LISTENER_SLOTS = 8 /* how many tokens are on offer at once */
};

struct dvm_listener;

typedef void dvm_connect_handler(struct dvm_kvs *kvs, const uint8_t *request, size_t size);

/* `id` is this daemon's. */
struct dvm_listener *dvm_listener_start(struct dvm_kvs *kvs, const char *id,
                                        dvm_connect_handler *handler);
/* Replaces, in a moment, any token that a dialler has taken and not used. */
void dvm_listener_check_soon(struct dvm_listener *listener);
/* Call it once the store has closed. `listener` may be NULL. */
void dvm_listener_free(struct dvm_listener *listener);

/* For diallers: the key under which the daemon `id` offers the token of a slot. */
void dvm_listener_token_key(const char *id, uint32_t slot, char key[DVM_KVS_KEY_SIZE]);
/* Returns whether the bytes are a token, and if so gives the key that it names. */
bool dvm_listener_read_token(const uint8_t *token, size_t size, char key[DVM_KVS_KEY_SIZE]);
