/* Keeps a map from applying twice where it is given twice: by a shell and by a script that it
 * runs, or by each job that submits the next. The inner copy may be the newer, so the outer one is
 * brought up to date, and then goes unless later rules build on it. Where it stays, the inner copy
 * extends no list a second time. Files and rules are compared by their hashes, so the cost grows in
 * proportion to the maps. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/map/map.private.h"
#include "proto/map/template.h"

/* A hash in hex, since tables take text. */
struct hash_key {
    char text[sizeof "0123456789abcdef"];
};

struct map_comparison {
    const struct map *inner;
    struct table hashes;     /* of the other map's files and rules, in hex */
    struct table read_names; /* read or extended by the outer rules that stay */
    struct table changed;    /* names to which the inner map has given values of its own */
    struct arena arena;
    bool failed; /* memory ran out */
};

static struct hash_key key_of(uint64_t hash)
{
    struct hash_key key;
    snprintf(key.text, sizeof key.text, "%" PRIx64, hash);
    return key;
}

static void add_key(struct map_comparison *comparison, struct table *table, const char *key)
{
    char *copy = arena_strdup(&comparison->arena, key);
    if (!copy || table_put(table, copy, copy) < 0)
        comparison->failed = true;
}

static void add_hash(struct map_comparison *comparison, uint64_t hash)
{
    add_key(comparison, &comparison->hashes, key_of(hash).text);
}

static bool has_hash(const struct map_comparison *comparison, uint64_t hash)
{
    return table_get(&comparison->hashes, key_of(hash).text);
}

static int record_read_name(void *arg, const char *name, struct error *error)
{
    struct map_comparison *comparison = arg;
    add_key(comparison, &comparison->read_names, name);
    return 0;
}

static void record_reads(struct map_comparison *comparison, const struct map_rule *rule)
{
    struct error unused;
    if (map_kind_extends_list(rule->kind))
        add_key(comparison, &comparison->read_names, rule->name);
    if (map_rule_expands(rule))
        template_scan(rule->value, record_read_name, comparison, &unused);
}

/* Returns `result`, or -1 if memory ran out. */
static int end_comparison(struct map_comparison *comparison, int result, struct error *error)
{
    table_release(&comparison->hashes);
    table_release(&comparison->read_names);
    table_release(&comparison->changed);
    arena_release(&comparison->arena);
    return comparison->failed ? error_no_memory(error) : result;
}

static void add_file_hashes(struct map_comparison *comparison, const struct map *map)
{
    size_t cursor = 0;
    const struct map_file *file;
    while ((file = table_next(&map->files, &cursor)))
        if (file->identity)
            add_hash(comparison, file->identity);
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

static bool changes_variable(const struct map_rule *rule)
{
    return !serves_others(rule) && !map_kind_uses_result(rule->kind);
}

/* Returns how many rules it removed. It decides from the last rule back, since one that stays
 * keeps the earlier rules that it reads. `superseded` is scratch space, with room for each rule. */
static size_t drop_rules(struct map_comparison *comparison, struct map *outer, bool *superseded)
{
    bool any_stays = false;
    for (size_t i = outer->rule_count; i-- > 0;) {
        const struct map_rule *rule = &outer->rules[i];
        superseded[i] = is_given_again(comparison, outer, rule) &&
                        !table_get(&comparison->read_names, rule->name);
        any_stays |= !superseded[i] && !serves_others(rule);
        if (!superseded[i])
            record_reads(comparison, rule);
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
    struct map_comparison comparison = {.inner = inner};
    add_file_hashes(&comparison, inner);
    if (outer->inherited)
        for (size_t i = 0; i < inner->rule_count; i++)
            add_hash(&comparison, hash_rule(&inner->rules[i], inner));

    if (comparison.hashes.count == 0)
        return end_comparison(&comparison, 0, error);

    for (size_t i = 0; i < between_count; i++)
        for (size_t j = 0; j < between[i]->rule_count; j++)
            record_reads(&comparison, &between[i]->rules[j]);
    bool *superseded = arena_alloc(&comparison.arena, outer->rule_count + 1);
    comparison.failed |= !superseded;
    size_t dropped = superseded ? drop_rules(&comparison, outer, superseded) : 0;
    return end_comparison(&comparison, dropped > 0, error);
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

struct change_search {
    const struct table *changed;
    const char *own_name;
};

static int stop_at_changed(void *arg, const char *name, struct error *error)
{
    const struct change_search *search = arg;
    return strcmp(name, search->own_name) != 0 && table_get(search->changed, name) ? -1 : 0;
}

/* Whether the rule reads another variable, to which the inner map has given a value of its own. It
 * then means something else there than in the outer map. */
static bool reads_changed(const struct map_comparison *comparison, const struct map_rule *rule)
{
    struct error unused;
    struct change_search search = {&comparison->changed, rule->name};
    return map_rule_expands(rule) &&
           template_scan(rule->value, stop_at_changed, &search, &unused) < 0;
}

/* Where a file's rules stand in the inner map. */
struct new_version {
    size_t first;
    size_t end;
    bool is_copied;
    bool needs_inner; /* it reads what the inner map sets, so it can't stand in the outer one */
    bool overrides;   /* it changes a variable that the inner map has changed before it */
};

struct refresh {
    struct map_comparison comparison; /* with the hashes of the outer map's files */
    struct table versions;            /* struct new_version, by the file's identity in hex */
    struct table scopes;              /* the outer map's, by their text */
    bool is_update; /* the outer map is about to be published again, with the inner one's rules */
};

static struct new_version *version_of(const struct refresh *refresh, uint64_t identity)
{
    return table_get(&refresh->versions, key_of(identity).text);
}

/* Starts an empty version for each file that both maps have read. */
static void add_versions(struct refresh *refresh)
{
    struct map_comparison *comparison = &refresh->comparison;
    size_t cursor = 0;
    const struct map_file *file;
    while ((file = table_next(&comparison->inner->files, &cursor))) {
        if (!has_hash(comparison, file->identity))
            continue;
        char *key = arena_strdup(&comparison->arena, key_of(file->identity).text);
        struct new_version *version = arena_alloc(&comparison->arena, sizeof *version);
        if (!key || !version) {
            comparison->failed = true;
            return;
        }
        *version = (struct new_version){0};
        comparison->failed |= table_put(&refresh->versions, key, version) < 0;
    }
}

static void find_versions(struct refresh *refresh)
{
    struct map_comparison *comparison = &refresh->comparison;
    const struct map *inner = comparison->inner;
    bool follows_glob = false; /* an unset that may have removed any variable */
    for (size_t i = 0; i < inner->rule_count; i++) {
        const struct map_rule *rule = &inner->rules[i];
        struct new_version *version = version_of(refresh, identity_of(inner, rule));
        if (version) {
            version->first = version->end ? version->first : i;
            version->end = i + 1;
            version->needs_inner |= reads_changed(comparison, rule);
            version->overrides |= follows_glob || table_get(&comparison->changed, rule->name);
        }
        follows_glob |= !version && rule->kind == MAP_UNSET && !glob_is_plain(rule->name);
        if ((!version || version->needs_inner) && !map_kind_uses_result(rule->kind))
            add_key(comparison, &comparison->changed, rule->name);
    }
}

/* Replaces a scope of the inner map with the outer one's. Ranks report scopes to the publisher by
 * number, so only an update can add one. Returns 1, 0 if there is no such scope, or -1. */
static int move_scope(struct refresh *refresh, struct map *outer, struct map_scope **scope,
                      struct error *error)
{
    const struct map_scope *theirs = *scope;
    *scope = table_get(&refresh->scopes, theirs->text);
    if (*scope || !refresh->is_update)
        return *scope != NULL;
    *scope = map_add_scope(outer, theirs->text, theirs->origin, error);
    if (!*scope)
        return -1;
    return table_put(&refresh->scopes, (*scope)->text, *scope) < 0 ? error_no_memory(error) : 1;
}

static int copy_version(struct refresh *refresh, struct map *outer, uint64_t identity,
                        struct error *error)
{
    const struct map *inner = refresh->comparison.inner;
    struct new_version *version = version_of(refresh, identity);
    version->is_copied = true;
    for (size_t i = version->first; i < version->end; i++) {
        struct map_rule rule = inner->rules[i];
        if (identity_of(inner, &rule) != identity ||
            (map_kind_is_global(rule.kind) && !refresh->is_update))
            continue;
        int has_scope = rule.scope ? move_scope(refresh, outer, &rule.scope, error) : 1;
        /* The two maps may spell the file's name differently. */
        if (has_scope < 0 || map_intern_file(outer, &rule.origin.file, identity, error) < 0)
            return -1;
        if (has_scope && map_add(outer, &rule, error) < 0)
            return -1;
    }
    return 0;
}

static int replace_old_versions(struct refresh *refresh, struct map *outer, struct error *error)
{
    for (size_t i = 0; i < outer->scope_count; i++) {
        struct map_scope *scope = outer->scopes[i];
        /* An update numbers them afresh, so that a section which was deleted is gone. */
        if (refresh->is_update)
            scope->number = 0;
        else if (table_put(&refresh->scopes, scope->text, scope) < 0)
            return error_no_memory(error);
    }
    if (refresh->is_update)
        outer->scope_count = 0;
    size_t count;
    struct map_rule *old = map_take_rules(outer, &count);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        uint64_t identity = identity_of(outer, &old[i]);
        const struct new_version *version = version_of(refresh, identity);
        bool stays = refresh->is_update ? old[i].kind == MAP_FALLBACK : serves_others(&old[i]);
        if (!version || version->needs_inner || stays)
            result = map_adopt_rule(outer, &old[i], error);
        else if (!version->is_copied)
            result = copy_version(refresh, outer, identity, error);
    }
    free(old);
    return result;
}

static bool has_taken_old_place(const struct refresh *refresh, uint64_t identity)
{
    const struct new_version *version = version_of(refresh, identity);
    return version && version->is_copied && !version->overrides;
}

/* Takes out of `rest`, which is a copy of the inner map, the files that the outer one now has. */
static void drop_copied_files(const struct refresh *refresh, struct map *rest)
{
    size_t count = rest->rule_count;
    rest->rule_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!has_taken_old_place(refresh, identity_of(rest, &rest->rules[i])) ||
            rest->rules[i].kind == MAP_FALLBACK)
            rest->rules[rest->rule_count++] = rest->rules[i];
    size_t cursor = 0;
    struct map_file *file;
    while ((file = table_next(&rest->files, &cursor)))
        if (has_taken_old_place(refresh, file->identity))
            file->identity = 0;
}

/* `rest` is NULL except in an update. */
static int refresh_files(struct map *outer, const struct map *inner, struct map *rest,
                         struct error *error)
{
    struct refresh refresh = {.comparison.inner = inner, .is_update = rest != NULL};
    add_file_hashes(&refresh.comparison, outer);
    add_versions(&refresh);
    int result = 0;
    if (refresh.versions.count > 0) {
        find_versions(&refresh);
        result = replace_old_versions(&refresh, outer, error) < 0 ? -1 : 1;
    }
    if (rest)
        drop_copied_files(&refresh, rest);
    table_release(&refresh.versions);
    table_release(&refresh.scopes);
    return end_comparison(&refresh.comparison, result, error);
}

int map_refresh_files(struct map *outer, const struct map *inner, struct error *error)
{
    return refresh_files(outer, inner, NULL, error);
}

/* Equal for two rules that are the same, and with `by_file` are from the same file. */
static uint64_t hash_whole_rule(const struct map *map, const struct map_rule *rule, bool by_file)
{
    uint64_t file = by_file ? identity_of(map, rule) : 0;
    return table_hash_more(hash_rule(rule, map) + file, rule->value);
}

/* Whether the rule leaves nothing of what the outer map has put into its variable. */
static bool starts_afresh(const struct map_rule *rule)
{
    return changes_variable(rule) && rule->kind != MAP_DEFAULT && !rule->scope &&
           !extends_value(rule);
}

int map_drop_repeats(const struct map *outer, struct map *inner, struct error *error)
{
    bool by_file = !outer->inherited;
    if (map_has_kind(inner, MAP_CLEAN))
        return 0; /* it may remove what the outer map has added */
    if (by_file && (!map_has_files(outer) || !map_has_files(inner)))
        return 0;
    struct map_comparison comparison = {0};
    struct table afresh = {0};
    struct globs unset = {0};
    for (size_t i = 0; i < outer->rule_count; i++)
        add_hash(&comparison, hash_whole_rule(outer, &outer->rules[i], by_file));

    size_t count = inner->rule_count;
    inner->rule_count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct map_rule *rule = &inner->rules[i];
        bool repeats = has_hash(&comparison, hash_whole_rule(inner, rule, by_file)) &&
                       !reads_changed(&comparison, rule);
        if (!repeats && changes_variable(rule))
            add_key(&comparison, &comparison.changed, rule->name);
        if (starts_afresh(rule) && rule->kind == MAP_UNSET)
            globs_add(&unset, rule->name, 1);
        else if (starts_afresh(rule))
            add_key(&comparison, &afresh, rule->name);
        if (repeats && extends_value(rule) && (!by_file || identity_of(inner, rule)) &&
            !table_get(&afresh, rule->name) && !globs_match(&unset, rule->name))
            continue;
        inner->rules[inner->rule_count++] = *rule;
    }
    table_release(&afresh);
    comparison.failed |= globs_release(&unset) < 0;
    return end_comparison(&comparison, inner->rule_count < count, error);
}

int map_merge(struct map *map, const struct map *more, struct error *error)
{
    struct map *rest = map_create();
    if (!rest)
        return error_no_memory(error);
    int result = -1;
    if (map_extend(rest, more, error) < 0 || refresh_files(map, more, rest, error) < 0)
        goto out;
    if (map_supersede(map, rest, NULL, 0, error) < 0 || map_drop_repeats(map, rest, error) < 0)
        goto out;
    result = map_extend(map, rest, error);
out:
    map_destroy(rest);
    return result;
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
