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

void *table_get(const struct table *table, const char *key);
/* Makes room for this many entries in all. Returns -1 when memory runs out. */
int table_reserve(struct table *table, size_t count);
/* Adds or replaces. `value` is not NULL. Returns -1 when memory runs out. */
int table_put(struct table *table, const char *key, void *value);
/* Returns the value that was there, or NULL. */
void *table_remove(struct table *table, const char *key);
/* Each value in no particular order, then NULL. Start *cursor at 0, and change nothing between. */
void *table_next(const struct table *table, size_t *cursor);
void table_release(struct table *table);

/* The table's hash. It is the same on every host, and is not cryptographic. */
uint64_t table_hash(const char *key);
/* The hash of several texts in order. Start with 0. */
uint64_t table_hash_more(uint64_t hash, const char *key);
