/* Open addressing with linear probing. The number of slots is a power of two, and at most three
 * quarters of them are in use. */
#include "proto/util/table.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define FNV_OFFSET_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

enum {
    MIN_SLOTS = 8
};

struct table_slot {
    const char *key;
    void *value;
    uint64_t hash;
};

uint64_t table_hash(const char *key)
{
    return table_hash_more(0, key);
}

/* FNV-1a, with the upper half folded in because only the low bits choose a slot. */
uint64_t table_hash_more(uint64_t hash, const char *key)
{
    hash ^= FNV_OFFSET_BASIS;
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * FNV_PRIME;
    return hash ^ (hash >> 32);
}

static bool has_room_for(const struct table *table, size_t count)
{
    return count * 4 <= table->slot_count * 3;
}

/* The key's slot, or the free one where it belongs. */
static struct table_slot *find_slot(const struct table *table, const char *key, uint64_t hash)
{
    size_t mask = table->slot_count - 1;
    for (size_t i = hash & mask;; i = (i + 1) & mask) {
        struct table_slot *slot = &table->slots[i];
        if (!slot->key || (slot->hash == hash && strcmp(slot->key, key) == 0))
            return slot;
    }
}

int table_reserve(struct table *table, size_t count)
{
    if (has_room_for(table, count))
        return 0;
    struct table larger = {.slot_count = MIN_SLOTS, .count = table->count};
    while (!has_room_for(&larger, count))
        larger.slot_count *= 2;
    larger.slots = calloc(larger.slot_count, sizeof *larger.slots);
    if (!larger.slots)
        return -1;
    for (size_t i = 0; i < table->slot_count; i++) {
        const struct table_slot *slot = &table->slots[i];
        if (slot->key)
            *find_slot(&larger, slot->key, slot->hash) = *slot;
    }
    free(table->slots);
    *table = larger;
    return 0;
}

void *table_get(const struct table *table, const char *key)
{
    return table->count ? find_slot(table, key, table_hash(key))->value : NULL;
}

int table_put(struct table *table, const char *key, void *value)
{
    if (table_reserve(table, table->count + 1) < 0)
        return -1;
    uint64_t hash = table_hash(key);
    struct table_slot *slot = find_slot(table, key, hash);
    if (!slot->key)
        table->count++;
    *slot = (struct table_slot){.key = key, .value = value, .hash = hash};
    return 0;
}

void *table_remove(struct table *table, const char *key)
{
    if (!table->count)
        return NULL;
    struct table_slot *slot = find_slot(table, key, table_hash(key));
    void *value = slot->value;
    if (!value)
        return NULL;

    /* A search stops at the first free slot, so later entries move back to fill the hole. An entry
     * may move only if that doesn't put it before the slot that its hash names. */
    size_t mask = table->slot_count - 1;
    size_t hole = (size_t)(slot - table->slots);
    for (size_t i = (hole + 1) & mask; table->slots[i].key; i = (i + 1) & mask) {
        size_t displacement = (i - table->slots[i].hash) & mask;
        size_t distance_to_hole = (i - hole) & mask;
        if (displacement >= distance_to_hole) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole] = (struct table_slot){0};
    table->count--;
    return value;
}

void *table_next(const struct table *table, size_t *cursor)
{
    while (*cursor < table->slot_count) {
        const struct table_slot *slot = &table->slots[(*cursor)++];
        if (slot->key)
            return slot->value;
    }
    return NULL;
}

void table_release(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}
