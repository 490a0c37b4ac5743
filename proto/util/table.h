/* A hash table from text to a pointer. A zeroed table is empty. Keys are borrowed: each must live
 * as long as its entry, so it is usually a field of the value. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table {
    struct table_slot *slots;
    size_t slot_count;
    size_t count;
};

/* Returns the value, or NULL if the key is absent. */
void *table_get(const struct table *table, const char *key);
/* Makes room for this many entries in all. Returns -1 when memory runs out. */
int table_reserve(struct table *table, size_t count);
/* Adds or replaces. `value` is not NULL. Returns -1 when memory runs out. */
int table_put(struct table *table, const char *key, void *value);
/* Returns the value that was there, or NULL. */
void *table_remove(struct table *table, const char *key);
/* Returns each value in no particular order, and then NULL. Start *cursor at 0, and don't change
 * the table between calls. */
void *table_next(const struct table *table, size_t *cursor);
/* Frees the table's own memory, but no key or value. */
void table_release(struct table *table);

/* The table's hash. It is the same on every host, and is not cryptographic. */
uint64_t table_hash(const char *key);
/* Adds one more text to a hash of several. Start with a hash of 0. */
uint64_t table_hash_more(uint64_t hash, const char *key);
