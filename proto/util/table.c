#include "proto/util/table.h"

#include <stdlib.h>
#include <string.h>

struct table_slot {
    const char *key;
    void *value;
    uint64_t hash;
};

uint64_t table_hash(const char *key)
{
    return table_hash_more(0, key);
}

uint64_t table_hash_more(uint64_t hash, const char *key)
{
    hash ^= 0xcbf29ce484222325U; /* FNV-1a, folded so that the low bits mix too */
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * 0x100000001b3U;
    return hash ^ (hash >> 32);
}

/* The key's slot, or the free one where it belongs. */
static struct table_slot *probe(const struct table *table, const char *key, uint64_t hash)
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
    if (count * 4 <= table->slot_count * 3)
        return 0;
    struct table larger = {.slot_count = 8, .count = table->count};
    while (count * 4 > larger.slot_count * 3)
        larger.slot_count *= 2;
    larger.slots = calloc(larger.slot_count, sizeof *larger.slots);
    if (!larger.slots)
        return -1;
    for (size_t i = 0; i < table->slot_count; i++) {
        const struct table_slot *slot = &table->slots[i];
        if (slot->key)
            *probe(&larger, slot->key, slot->hash) = *slot;
    }
    free(table->slots);
    *table = larger;
    return 0;
}

void *table_get(const struct table *table, const char *key)
{
    return table->count ? probe(table, key, table_hash(key))->value : NULL;
}

int table_put(struct table *table, const char *key, void *value)
{
    if (table_reserve(table, table->count + 1) < 0)
        return -1;
    uint64_t hash = table_hash(key);
    struct table_slot *slot = probe(table, key, hash);
    table->count += !slot->key;
    *slot = (struct table_slot){.key = key, .value = value, .hash = hash};
    return 0;
}

void *table_remove(struct table *table, const char *key)
{
    if (!table->count)
        return NULL;
    struct table_slot *slot = probe(table, key, table_hash(key));
    void *value = slot->value;
    if (!value)
        return NULL;

    /* Later entries of the run move back, so no probe meets a hole before its key. */
    size_t mask = table->slot_count - 1;
    size_t hole = (size_t)(slot - table->slots);
    for (size_t i = (hole + 1) & mask; table->slots[i].key; i = (i + 1) & mask) {
        if (((i - table->slots[i].hash) & mask) >= ((i - hole) & mask)) {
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
