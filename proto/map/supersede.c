/* Keeps a map from applying twice where it is given twice: by a shell and by a script that it
 * runs, or by each job that submits the next. The outer copy goes, since the inner may be the
 * newer. Files and rules are compared by their hashes, so the cost grows in proportion to the
 * maps. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/map/map.private.h"
#include "proto/map/template.h"

enum {
    KEY_SIZE = sizeof "0123456789abcdef"
};

struct map_comparison {
    const struct map *inner;
    const struct map *const *between;
    size_t between_count;
    struct table hashes;     /* of the other map's files and rules, in hex */
    struct table read_names; /* by the outer rules that stay */
    struct arena arena;
    bool failed; /* memory ran out */
};

static void add_key(struct map_comparison *comparison, struct table *table, const char *key)
{
    char *copy = arena_strdup(&comparison->arena, key);
    if (!copy || table_put(table, copy, copy) < 0)
        comparison->failed = true;
}

static void add_hash(struct map_comparison *comparison, uint64_t hash)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%" PRIx64, hash);
    add_key(comparison, &comparison->hashes, key);
}

static bool has_hash(const struct map_comparison *comparison, uint64_t hash)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%" PRIx64, hash);
    return table_get(&comparison->hashes, key);
}

static int record_read_name(void *arg, const char *name, struct error *error)
{
    struct map_comparison *comparison = arg;
    add_key(comparison, &comparison->read_names, name);
    return 0;
}

/* Equal for two rules of which the later leaves nothing of the earlier, or repeats it. */
static uint64_t hash_rule(const struct map_rule *rule, const struct map *inner)
{
    bool sets = rule->kind == MAP_SET || rule->kind == MAP_FORWARD || rule->kind == MAP_TEMPLATE;
    bool overwrites = rule->kind == MAP_FALLBACK || (sets && !map_reads(inner, rule->name));
    uint64_t hash = table_hash_more(rule->kind, rule->name);
    hash = table_hash_more(hash, rule->scope ? rule->scope->text : "");
    return overwrites ? hash : table_hash_more(hash, rule->value);
}

/* The identity of the file that the rule is from, or 0. */
static uint64_t identity_of(const struct map *map, const struct map_rule *rule)
{
    if (!rule->origin.file)
        return 0;
    const struct map_file *file = table_get(&map->files, rule->origin.file);
    return file ? file->identity : 0;
}

static bool is_given_again(const struct map_comparison *comparison, const struct map *outer,
                           const struct map_rule *rule)
{
    uint64_t identity = identity_of(outer, rule);
    if (identity && has_hash(comparison, identity))
        return true;
    return outer->inherited && has_hash(comparison, hash_rule(rule, comparison->inner));
}

/* Rules that only serve others, such as keep and role, stay while any other does. */
static bool serves_others(const struct map_rule *rule)
{
    return map_kind_is_global(rule->kind) || rule->kind == MAP_FALLBACK;
}

static bool is_read_later(const struct map_comparison *comparison, const char *name)
{
    for (size_t i = 0; i < comparison->between_count; i++)
        if (map_reads(comparison->between[i], name))
            return true;
    return table_get(&comparison->read_names, name);
}

/* Returns how many rules it removed. It decides from the last rule back, since one that stays
 * keeps the earlier rules that it reads. `superseded` is scratch space, with room for each rule. */
static size_t drop_rules(struct map_comparison *comparison, struct map *outer, bool *superseded)
{
    struct error unused;
    bool any_stays = false;
    for (size_t i = outer->rule_count; i-- > 0;) {
        const struct map_rule *rule = &outer->rules[i];
        superseded[i] =
            is_given_again(comparison, outer, rule) && !is_read_later(comparison, rule->name);
        any_stays |= !superseded[i] && !serves_others(rule);
        if (!superseded[i] && map_rule_expands(rule))
            template_scan(rule->value, record_read_name, comparison, &unused);
    }
    size_t count = outer->rule_count;
    outer->rule_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!superseded[i] || (any_stays && serves_others(&outer->rules[i])))
            outer->rules[outer->rule_count++] = outer->rules[i];
    return count - outer->rule_count;
}

int map_supersede(struct map *outer, const struct map *inner, const struct map *const *between,
                  size_t between_count, struct error *error)
{
    struct map_comparison comparison = {
        .inner = inner, .between = between, .between_count = between_count};
    size_t cursor = 0;
    const struct map_file *file;
    while ((file = table_next(&inner->files, &cursor)))
        if (file->identity)
            add_hash(&comparison, file->identity);
    if (outer->inherited)
        for (size_t i = 0; i < inner->rule_count; i++)
            add_hash(&comparison, hash_rule(&inner->rules[i], inner));

    size_t dropped = 0;
    bool *superseded = arena_alloc(&comparison.arena, outer->rule_count + 1);
    if (!superseded)
        comparison.failed = true;
    else if (comparison.hashes.count > 0)
        dropped = drop_rules(&comparison, outer, superseded);
    table_release(&comparison.hashes);
    table_release(&comparison.read_names);
    arena_release(&comparison.arena);
    if (comparison.failed)
        return error_no_memory(error);
    return dropped > 0;
}

static int stop_at_name(void *name, const char *read, struct error *error)
{
    return strcmp(name, read) == 0 ? -1 : 0;
}

/* Whether the rule builds on its variable's old value, so that applying it twice would show. */
static bool extends_value(const struct map_rule *rule)
{
    struct error unused;
    if (map_kind_extends_list(rule->kind))
        return true;
    if (!map_rule_expands(rule))
        return false;
    return template_scan(rule->value, stop_at_name, (void *)rule->name, &unused) < 0;
}

/* Equal for two rules that make the same extension, and with `by_file` are from the same file.
 * Returns 0 for a rule that is never to be dropped as a repeat. */
static uint64_t hash_extension(const struct map *map, const struct map_rule *rule, bool by_file)
{
    if (!extends_value(rule))
        return 0;
    uint64_t file = by_file ? identity_of(map, rule) : 1;
    if (!file)
        return 0;
    return table_hash_more(hash_rule(rule, map) + file, rule->value);
}

int map_drop_repeats(const struct map *outer, struct map *inner, struct error *error)
{
    struct map_comparison comparison = {0};
    bool by_file = !outer->inherited;
    if (map_has_kind(inner, MAP_CLEAN))
        return 0; /* it may remove what the outer map has added */
    if (by_file && (!map_has_files(outer) || !map_has_files(inner)))
        return 0;
    for (size_t i = 0; i < outer->rule_count; i++) {
        uint64_t hash = hash_extension(outer, &outer->rules[i], by_file);
        if (hash)
            add_hash(&comparison, hash);
    }
    size_t count = inner->rule_count;
    inner->rule_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = hash_extension(inner, &inner->rules[i], by_file);
        if (!hash || !has_hash(&comparison, hash))
            inner->rules[inner->rule_count++] = inner->rules[i];
    }
    table_release(&comparison.hashes);
    arena_release(&comparison.arena);
    if (comparison.failed)
        return error_no_memory(error);
    return inner->rule_count < count;
}

bool map_can_join(const struct map *outer, const struct map *inner)
{
    for (size_t i = 0; i < inner->rule_count; i++)
        if (inner->rules[i].reads_original)
            return false;
    /* Once joined, these would act on the other map's rules too. */
    unsigned of_whole_map = 1U << MAP_CLEAN | 1U << MAP_ROLE | 1U << MAP_EXCEPT;
    return !((outer->kinds | inner->kinds) & of_whole_map);
}
