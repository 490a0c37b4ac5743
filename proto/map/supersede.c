/* Keeps a map from applying twice where it is given twice: by a shell and by a script that it runs,
 * or by each job of a chain. The outer copy goes, since the inner may be the newer. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/map/map.private.h"
#include "proto/map/template.h"

enum {
    KEY_SIZE = sizeof "0123456789abcdef"
};

struct comparison {
    const struct map *inner;
    const struct map *const *between;
    size_t between_count;
    struct table said; /* the inner map's files and rules, by key */
    struct table read; /* names that the outer rules which stay need */
    struct arena arena;
    bool failed;
};

static const char *key_of(uint64_t hash, char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, "%" PRIx64, hash);
    return key;
}

static void remember(struct comparison *comparison, struct table *table, const char *key)
{
    char *copy = arena_strdup(&comparison->arena, key);
    comparison->failed |= !copy || table_put(table, copy, copy) < 0;
}

static int note_read(void *arg, const char *name, struct error *error)
{
    struct comparison *comparison = arg;
    remember(comparison, &comparison->read, name);
    return 0;
}

/* Equal for two rules of which the later leaves nothing of the earlier, or repeats it. */
static uint64_t hash_rule(const struct map_rule *rule, const struct map *inner)
{
    bool overwrites = (rule->kind == MAP_SET || rule->kind == MAP_FORWARD ||
                       rule->kind == MAP_TEMPLATE || rule->kind == MAP_FALLBACK) &&
                      (rule->kind == MAP_FALLBACK || !map_reads(inner, rule->name));
    uint64_t hash = table_hash_more(rule->kind, rule->name);
    hash = table_hash_more(hash, rule->scope ? rule->scope->text : "");
    return overwrites ? hash : table_hash_more(hash, rule->value);
}

static uint64_t identity_of(const struct map *map, const struct map_rule *rule)
{
    const struct map_file *file =
        rule->origin.file ? table_get(&map->files, rule->origin.file) : NULL;
    return file ? file->identity : 0;
}

static bool is_said_anew(const struct comparison *comparison, const struct map *outer,
                         const struct map_rule *rule)
{
    char key[KEY_SIZE];
    uint64_t identity = identity_of(outer, rule);
    if (identity && table_get(&comparison->said, key_of(identity, key)))
        return true;
    return outer->inherited &&
           table_get(&comparison->said, key_of(hash_rule(rule, comparison->inner), key));
}

/* Rules that only serve others, such as keep and role, stay while any other does. */
static bool serves_others(const struct map_rule *rule)
{
    return map_kind_is_global(rule->kind) || rule->kind == MAP_FALLBACK;
}

static bool is_needed(const struct comparison *comparison, const char *name)
{
    for (size_t i = 0; i < comparison->between_count; i++)
        if (map_reads(comparison->between[i], name))
            return true;
    return table_get(&comparison->read, name);
}

static size_t drop_rules(struct comparison *comparison, struct map *outer, bool *goes)
{
    struct error unused;
    bool any_stays = false;
    for (size_t i = outer->rule_count; i-- > 0;) {
        const struct map_rule *rule = &outer->rules[i];
        goes[i] = is_said_anew(comparison, outer, rule) && !is_needed(comparison, rule->name);
        any_stays |= !goes[i] && !serves_others(rule);
        if (!goes[i] && map_rule_expands(rule))
            template_scan(rule->value, note_read, comparison, &unused);
    }
    size_t count = outer->rule_count;
    outer->rule_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!goes[i] || (any_stays && serves_others(&outer->rules[i])))
            outer->rules[outer->rule_count++] = outer->rules[i];
    return count - outer->rule_count;
}

int map_supersede(struct map *outer, const struct map *inner, const struct map *const *between,
                  size_t between_count, struct error *error)
{
    char key[KEY_SIZE];
    struct comparison comparison = {
        .inner = inner, .between = between, .between_count = between_count};
    size_t cursor = 0;
    for (const struct map_file *file; (file = table_next(&inner->files, &cursor));)
        if (file->identity)
            remember(&comparison, &comparison.said, key_of(file->identity, key));
    for (size_t i = 0; outer->inherited && i < inner->rule_count; i++)
        remember(&comparison, &comparison.said, key_of(hash_rule(&inner->rules[i], inner), key));

    bool *goes = arena_alloc(&comparison.arena, outer->rule_count + 1);
    size_t dropped = goes && comparison.said.count ? drop_rules(&comparison, outer, goes) : 0;
    table_release(&comparison.said);
    table_release(&comparison.read);
    arena_release(&comparison.arena);
    return !goes || comparison.failed ? error_no_memory(error) : dropped > 0;
}

static int stop_at_name(void *name, const char *read, struct error *error)
{
    return strcmp(name, read) == 0 ? -1 : 0;
}

/* 0 for a rule that does no harm when it is applied again. */
static uint64_t hash_extension(const struct map *map, const struct map_rule *rule, bool by_file)
{
    bool extends =
        rule->kind == MAP_PREPEND || rule->kind == MAP_APPEND ||
        (map_rule_expands(rule) &&
         template_scan(rule->value, stop_at_name, (void *)rule->name, &(struct error){0}) < 0);
    uint64_t file = by_file ? identity_of(map, rule) : 1;
    return extends && file ? table_hash_more(hash_rule(rule, map) + file, rule->value) : 0;
}

int map_drop_repeats(const struct map *outer, struct map *inner, struct error *error)
{
    char key[KEY_SIZE];
    struct comparison comparison = {0};
    if (map_has(inner, MAP_CLEAN) ||
        (!outer->inherited && (!outer->files.count || !inner->files.count)))
        return 0;
    for (size_t i = 0; i < outer->rule_count; i++) {
        uint64_t hash = hash_extension(outer, &outer->rules[i], !outer->inherited);
        if (hash)
            remember(&comparison, &comparison.said, key_of(hash, key));
    }
    size_t count = inner->rule_count;
    inner->rule_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = hash_extension(inner, &inner->rules[i], !outer->inherited);
        if (!hash || !table_get(&comparison.said, key_of(hash, key)))
            inner->rules[inner->rule_count++] = inner->rules[i];
    }
    table_release(&comparison.said);
    arena_release(&comparison.arena);
    return comparison.failed ? error_no_memory(error) : inner->rule_count < count;
}

bool map_can_join(const struct map *outer, const struct map *inner)
{
    for (size_t i = 0; i < inner->rule_count; i++)
        if (inner->rules[i].reads_original)
            return false;
    unsigned of_whole_map = 1U << MAP_CLEAN | 1U << MAP_ROLE | 1U << MAP_EXCEPT;
    return !((outer->kinds | inner->kinds) & of_whole_map);
}
