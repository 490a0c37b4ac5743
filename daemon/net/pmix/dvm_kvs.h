/* The key-value store of one PRRTE DVM, reached through a rankenv-pmix that is attached to this
 * node's PMIx server.
 *
 * Anyone who can attach there may read and write the store, so nothing secret goes in unencrypted.
 * Calls return at once, and take effect in their order when the helper has attached.
 *
 * A key that is awaited must be published only once, ever. PRRTE before 3.0.9 never forgets a
 * waiting lookup, and would answer it again, to whichever request of the user's job has its number
 * by then. PRRTE 5 refuses a key that has a value already. */
#pragma once

#include "proto/wire/prrte_server.h"

enum {
    DVM_KVS_KEY_SIZE = 64
};

struct dvm_kvs;

/* Starts the helper. If it ends, the store is freed and `on_failure` is then called from the loop.
 * Until that, the caller owns the store. */
struct dvm_kvs *dvm_kvs_open(const struct prrte_server *server,
                             void (*on_failure)(void *arg, const char *why), void *arg);
/* Ends each waiting lookup with no value, and frees the store. It doesn't call `on_failure`. */
void dvm_kvs_close(struct dvm_kvs *kvs);
bool dvm_kvs_is_attached(const struct dvm_kvs *kvs);
bool dvm_kvs_has_lookups(const struct dvm_kvs *kvs);

/* Publishes a value for the first reader who comes within the next 15 seconds or so. `next_key`, if
 * not NULL, is what that reader will await next. It gets an empty value if the store closes, or
 * this daemon dies, before one is sent there. */
void dvm_kvs_send(struct dvm_kvs *kvs, const char *key, const void *value, size_t size,
                  const char *next_key);
/* Publishes a token, which is the text of a key that we await. The one reader who fetches it may
 * send a value there. If nobody has when the store closes, the awaited key gets an empty one. */
void dvm_kvs_offer(struct dvm_kvs *kvs, const char *key, const char *awaited_key);
/* Publishes a value for all readers, until it is removed or the store closes. */
void dvm_kvs_keep(struct dvm_kvs *kvs, const char *key, const void *value, size_t size);
void dvm_kvs_remove(struct dvm_kvs *kvs, const char *key);

/* The caller owns this, and keeps it in place until `on_value` is called or it is cancelled. */
struct dvm_kvs_lookup {
    char key[DVM_KVS_KEY_SIZE];
    /* `size` is 0 if there is no value, or the store is closing. */
    void (*on_value)(void *arg, const uint8_t *value, size_t size);
    void *arg;
    struct dvm_kvs_lookup *next; /* for the same key */
    struct dvm_kvs *kvs;
    struct event *timer; /* during dvm_kvs_sleep only */
};

/* These three return -1, and never call back, if the store is closing. The first waits until a
 * value is sent under the key, and the second gets what is there now. The third asks nothing, and
 * ends with no value after the time or when the store closes; no other lookup may have its key. */
int dvm_kvs_await(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup);
int dvm_kvs_fetch(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup);
int dvm_kvs_sleep(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup, int64_t milliseconds);
/* Does nothing if the lookup isn't waiting. The server isn't told, and its answer is dropped. */
void dvm_kvs_cancel(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup);
