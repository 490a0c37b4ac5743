/* Checks and holds a map's rules. Every way into a map ends at map_adopt_rule, so all other code
 * may take the rules to be valid. */
#include "proto/map/map.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/map/facts.h"
#include "proto/map/map.private.h"
#include "proto/map/scope.h"
#include "proto/map/template.h"
#include "proto/util/array.h"

enum {
    MAX_NAME_SHOWN = 80
};

static const struct kind_info {
    const char *name;
    enum {
        NAMES_NOTHING,
        NAMES_VARIABLE,
        NAMES_CHECKED_VARIABLE,
        NAMES_FOLDER_VARIABLE,
        NAMES_GLOB,
        NAMES_ROLE
    } names; /* what the rule's `name` is */
    bool global;
} kinds[MAP_KIND_END] = {
    [MAP_SET] = {"set", NAMES_VARIABLE, false},
    [MAP_DEFAULT] = {"default", NAMES_VARIABLE, false},
    [MAP_UNSET] = {"unset", NAMES_GLOB, false},
    [MAP_PREPEND] = {"prepend", NAMES_VARIABLE, false},
    [MAP_APPEND] = {"append", NAMES_VARIABLE, false},
    [MAP_FORWARD] = {"forward", NAMES_VARIABLE, false},
    [MAP_TEMPLATE] = {"template", NAMES_VARIABLE, false},
    [MAP_CLEAN] = {"clean", NAMES_NOTHING, false},
    [MAP_KEEP] = {"keep", NAMES_GLOB, true},
    [MAP_ROLE] = {"role", NAMES_ROLE, true},
    [MAP_EXCEPT] = {"except", NAMES_GLOB, true},
    [MAP_SECRET] = {"secret", NAMES_GLOB, true},
    [MAP_FALLBACK] = {"fallback", NAMES_VARIABLE, false},
    [MAP_REQUIRE] = {"require", NAMES_CHECKED_VARIABLE, false},
    [MAP_SAME] = {"same", NAMES_GLOB, true},
    [MAP_MKDIR] = {"mkdir", NAMES_FOLDER_VARIABLE, false},
};

const char *map_kind_name(enum map_kind kind)
{
    return kinds[kind].name;
}

bool map_kind_has_value(enum map_kind kind)
{
    return kinds[kind].names == NAMES_VARIABLE || kinds[kind].names == NAMES_ROLE;
}

bool map_kind_is_global(enum map_kind kind)
{
    return kinds[kind].global;
}

struct map *map_create(void)
{
    return calloc(1, sizeof(struct map));
}

void map_destroy(struct map *map)
{
    if (!map)
        return;
    arena_release(&map->arena);
    table_release(&map->files);
    table_release(&map->reads);
    free(map->rules);
    free(map->scopes);
    free(map);
}

int map_prefix_origin(struct map_origin origin, struct error *error)
{
    if (!origin.file)
        return -1;
    if (!origin.line)
        return error_prefix(error, "%s: ", origin.file);
    return error_prefix(error, "%s:%u: ", origin.file, origin.line);
}

static int count_text_bytes(struct map *map, size_t bytes, struct error *error)
{
    if (bytes > MAP_MAX_BYTES - map->text_bytes)
        return error_set(error, MAP_TOO_LARGE);
    map->text_bytes += bytes;
    return 0;
}

int map_intern_file(struct map *map, const char **file, uint64_t identity, struct error *error)
{
    if (!*file)
        return 0;
    struct map_file *known = table_get(&map->files, *file);
    if (!known) {
        size_t size = strlen(*file) + 1;
        if (count_text_bytes(map, size, error) < 0)
            return -1;
        known = arena_alloc(&map->arena, sizeof *known + size);
        if (!known)
            return error_no_memory(error);
        known->number = (uint32_t)map->files.count + 1;
        known->identity = 0;
        memcpy(known->name, *file, size);
        if (table_put(&map->files, known->name, known) < 0)
            return error_no_memory(error);
    }
    if (identity)
        known->identity = identity;
    *file = known->name;
    return 0;
}

struct map_scope *map_add_scope(struct map *map, const char *text, struct map_origin origin,
                                struct error *error)
{
    if (count_text_bytes(map, strlen(text), error) < 0)
        return NULL;
    if (map_intern_file(map, &origin.file, 0, error) < 0)
        return NULL;
    struct map_scope *scope = arena_alloc(&map->arena, sizeof *scope);
    char *copy = arena_strdup(&map->arena, text);
    if (!scope || !copy) {
        error_no_memory(error);
        return NULL;
    }
    *scope = (struct map_scope){.text = copy, .origin = origin};
    if (scope_normalize(copy, error) < 0)
        return NULL;
    return scope;
}

int map_number_scope(struct map *map, struct map_scope *scope, struct error *error)
{
    if (scope->number)
        return 0;
    struct map_scope **scopes = array_with_room(map->scopes, map->scope_count,
                                                &map->scopes_allocated, sizeof(struct map_scope *));
    if (!scopes)
        return error_no_memory(error);
    map->scopes = scopes;
    scopes[map->scope_count++] = scope;
    scope->number = map->scope_count;
    map->names_hosts |= scope_has_key(scope->text, "host=");
    if (scope_has_key(scope->text, "gpu="))
        map->hardware_needs |= MAP_NEEDS_GPUS;
    if (scope_has_key(scope->text, "nic="))
        map->hardware_needs |= MAP_NEEDS_NIC;
    return 0;
}

static int check_variable(const struct map_rule *rule, struct error *error)
{
    size_t length = strcspn(rule->name, "=");
    if (rule->name[length])
        return error_set(error, "a variable's name can't have = in it, as %.*s= has",
                         (int)MIN(length, MAX_NAME_SHOWN), rule->name);
    if (!length)
        return error_set(error, "a variable needs a name before the =");
    if (fact_from_name(rule->name) != FACT_NONE)
        return error_set(error, "%.80s is a fact, which no rule can change; use another name",
                         rule->name);
    size_t size = map_variable_size(length, strlen(rule->value));
    if (size > MAP_MAX_VARIABLE_LENGTH)
        return error_set(error, MAP_TOO_LONG, rule->name, size);
    if (strlen(rule->separator) > MAP_MAX_SEPARATOR_LENGTH)
        return error_set(error, MAP_SEPARATOR_TOO_LONG);
    if (map_rule_expands(rule) && template_scan(rule->value, NULL, NULL, error) < 0)
        return error_prefix(error, "%s %.80s: ", kinds[rule->kind].name, rule->name);
    return 0;
}

static int check_requirement(const struct map_rule *rule, struct error *error)
{
    if (!*rule->name || strpbrk(rule->name, "=*?[, "))
        return error_set(error, "require takes one variable's name, and a glob only after its =");
    if (*rule->value && glob_check(rule->value, error) < 0)
        return error_prefix(error, "require %.80s: ", rule->name);
    return 0;
}

/* Whether the rule has a field set that its kind doesn't use. */
static bool has_stray_field(const struct map_rule *rule)
{
    enum map_kind kind = rule->kind;
    bool may_expand = kind == MAP_SET || kind == MAP_DEFAULT || map_kind_extends_list(kind);
    if (*rule->name && kinds[kind].names == NAMES_NOTHING)
        return true;
    if (*rule->value && !map_kind_has_value(kind) && kind != MAP_REQUIRE)
        return true;
    if (*rule->separator && !map_kind_extends_list(kind))
        return true;
    if (*rule->glob && kind != MAP_FORWARD)
        return true;
    if (rule->expands && !may_expand)
        return true;
    return rule->reads_original && kind != MAP_TEMPLATE;
}

static int check_rule(const struct map_rule *rule, struct error *error)
{
    if (rule->kind < MAP_SET || rule->kind >= MAP_KIND_END)
        return error_set(error, "there is no kind of rule with the number %u", rule->kind);
    const struct kind_info *kind = &kinds[rule->kind];
    if (has_stray_field(rule))
        return error_set(error, "a %s rule was given more than it takes", kind->name);
    switch (kind->names) {
    case NAMES_VARIABLE:
        return check_variable(rule, error);
    case NAMES_CHECKED_VARIABLE:
        return check_requirement(rule, error);
    case NAMES_FOLDER_VARIABLE:
        if (!*rule->name || strpbrk(rule->name, "=*?[,/$~. "))
            return error_set(error, "mkdir takes the name of a variable that holds the folder, as "
                                    "in --mkdir TMPDIR");
        return 0;
    case NAMES_GLOB:
        if (glob_check(rule->name, error) < 0)
            return error_prefix(error, "%s: ", kind->name);
        return 0;
    case NAMES_ROLE:
        return scope_check_role(rule->name, rule->value, error);
    default:
        return 0;
    }
}

static int record_read_name(void *arg, const char *name, struct error *error)
{
    struct map *map = arg;
    if (table_get(&map->reads, name))
        return 0;
    char *copy = arena_strdup(&map->arena, name);
    if (!copy || table_put(&map->reads, copy, copy) < 0)
        return error_no_memory(error);
    enum fact fact = fact_from_name(name);
    map->counts_roles |= fact == FACT_ROLE_RANK || fact == FACT_ROLE_SIZE;
    map->hardware_needs |= map_need_of_hardware(fact);
    return 0;
}

static size_t rule_text_bytes(const struct map_rule *rule)
{
    return strlen(rule->name) + strlen(rule->value) + strlen(rule->separator) + strlen(rule->glob);
}

struct map_rule *map_take_rules(struct map *map, size_t *count)
{
    struct map_rule *rules = map->rules;
    for (size_t i = 0; i < map->rule_count; i++)
        map->text_bytes -= rule_text_bytes(&rules[i]);
    *count = map->rule_count;
    map->rules = NULL;
    map->rule_count = map->rules_allocated = 0;
    return rules;
}

int map_adopt_rule(struct map *map, const struct map_rule *rule, struct error *error)
{
    if (map->rule_count == MAP_MAX_RULES)
        return error_set(error, "the map is over the limit of 100,000 rules");
    if (check_rule(rule, error) < 0)
        return -1;
    if (count_text_bytes(map, rule_text_bytes(rule), error) < 0)
        return -1;
    struct map_rule *rules =
        array_with_room(map->rules, map->rule_count, &map->rules_allocated, sizeof *rules);
    if (!rules)
        return error_no_memory(error);
    map->rules = rules;

    bool unscoped = map_kind_is_global(rule->kind) || rule->kind == MAP_FALLBACK;
    struct map_scope *scope = unscoped ? NULL : rule->scope;
    if (map_rule_expands(rule) && template_scan(rule->value, record_read_name, map, error) < 0)
        return -1;
    if (map_kind_uses_result(rule->kind) && record_read_name(map, rule->name, error) < 0)
        return -1;
    if (scope && map_number_scope(map, scope, error) < 0)
        return -1;
    rules[map->rule_count] = *rule;
    rules[map->rule_count++].scope = scope;
    map->kinds |= 1U << rule->kind;
    map->has_app_role |= rule->kind == MAP_ROLE && scope_role_apps(rule->value);
    return 0;
}

/* Replaces *text with the map's own copy, and NULL with "". Returns false if memory runs out. */
static bool copy_into_arena(struct map *map, const char **text)
{
    *text = *text && **text ? arena_strdup(&map->arena, *text) : "";
    return *text;
}

int map_add(struct map *map, const struct map_rule *rule, struct error *error)
{
    struct map_rule copy = *rule;
    if (!copy_into_arena(map, &copy.name) || !copy_into_arena(map, &copy.value) ||
        !copy_into_arena(map, &copy.separator) || !copy_into_arena(map, &copy.glob))
        return error_no_memory(error);
    if (map_intern_file(map, &copy.origin.file, 0, error) < 0)
        return -1;
    return map_adopt_rule(map, &copy, error);
}

struct map_scope *map_add_inner_scope(struct map *map, const struct map_scope *outer,
                                      const char *text, struct map_origin origin,
                                      struct error *error)
{
    if (!outer)
        return map_add_scope(map, text, origin, error);
    struct buffer both = {0};
    struct map_scope *scope = NULL;
    /* The text is checked on its own first, so that "=1" or ",1" can't pass as the end of the outer
     * scope. */
    if (buffer_add_text(&both, text) < 0) {
        error_no_memory(error);
        goto out;
    }
    if (scope_normalize(both.data, error) < 0)
        goto out;
    buffer_truncate(&both, 0);
    if (buffer_format(&both, "%s %s", outer->text, text) < 0) {
        error_no_memory(error);
        goto out;
    }
    scope = map_add_scope(map, both.data, origin, error);
out:
    buffer_release(&both);
    return scope;
}

static int copy_files(struct map *map, const struct map *more, struct error *error)
{
    size_t cursor = 0;
    const struct map_file *file;
    while ((file = table_next(&more->files, &cursor))) {
        const char *name = file->name;
        if (map_intern_file(map, &name, file->identity, error) < 0)
            return -1;
    }
    return 0;
}

/* Adds the rules of `more`, within the scope `outer` unless that is NULL. The identity of a file
 * covers its scope, so it is kept only where the scope stays the same. */
static int extend_within(struct map *map, const struct map *more, struct map_scope *outer,
                         struct error *error)
{
    size_t first_scope = map->scope_count;
    size_t rule_count = more->rule_count;
    if (!outer && copy_files(map, more, error) < 0)
        return -1;
    for (size_t i = 0, count = more->scope_count; i < count; i++) {
        const struct map_scope *theirs = more->scopes[i];
        struct map_scope *scope =
            map_add_inner_scope(map, outer, theirs->text, theirs->origin, error);
        if (!scope || map_number_scope(map, scope, error) < 0)
            return -1;
    }
    for (size_t i = 0; i < rule_count; i++) {
        struct map_rule rule = more->rules[i];
        rule.scope = rule.scope ? map->scopes[first_scope + rule.scope->number - 1] : outer;
        if (map_add(map, &rule, error) < 0)
            return -1;
    }
    return 0;
}

int map_extend(struct map *map, const struct map *more, struct error *error)
{
    return extend_within(map, more, NULL, error);
}

int map_extend_app(struct map *map, const struct map *more, uint32_t app, struct error *error)
{
    char text[sizeof "app=4294967295"];
    snprintf(text, sizeof text, "app=%u", app);
    struct map_scope *scope = map_add_scope(map, text, (struct map_origin){0}, error);
    if (!scope)
        return -1;
    return extend_within(map, more, scope, error);
}

void map_mark_inherited(struct map *map)
{
    map->inherited = true;
}

uint64_t map_files_key(const struct map *map)
{
    return map->files_key;
}

void map_set_files_key(struct map *map, uint64_t key)
{
    map->files_key = key;
}

bool map_has_files(const struct map *map)
{
    return map->files.count > 0;
}

size_t map_rule_count(const struct map *map)
{
    return map->rule_count;
}

const struct map_rule *map_rule_at(const struct map *map, size_t index)
{
    return &map->rules[index];
}

bool map_has_kind(const struct map *map, enum map_kind kind)
{
    return map->kinds & 1U << kind;
}

bool map_reads(const struct map *map, const char *name)
{
    return table_get(&map->reads, name);
}

const char *map_fallback(const struct map *map, const char *name)
{
    for (size_t i = map->rule_count; i > 0; i--)
        if (map->rules[i - 1].kind == MAP_FALLBACK && strcmp(map->rules[i - 1].name, name) == 0)
            return map->rules[i - 1].value;
    return NULL;
}

unsigned map_need_of_hardware(enum fact fact)
{
    switch (fact) {
    case FACT_GPUS:
    case FACT_VISIBLE_GPUS:
    case FACT_GPU_VENDOR:
        return MAP_NEEDS_GPUS;
    case FACT_NIC:
    case FACT_HCA:
        return MAP_NEEDS_NIC;
    case FACT_CPUS:
        return MAP_NEEDS_CPUS;
    case FACT_NUMA:
        return MAP_NEEDS_NUMA;
    default:
        return 0;
    }
}

unsigned map_needs(const struct map *map)
{
    static const unsigned needs_of[FACT_ROLE_SIZE] = {
        [FACT_ROOT_HOST] = MAP_NEEDS_ROOT_HOST,
        [FACT_ROOT_ADDR] = MAP_NEEDS_ROOT_ADDR,
        [FACT_PORT] = MAP_NEEDS_PORT,
        [FACT_ROOT_ENDPOINT] = MAP_NEEDS_ROOT_ADDR | MAP_NEEDS_PORT,
        [FACT_INTERFACE] = MAP_NEEDS_ROOT_ADDR | MAP_NEEDS_INTERFACE,
        [FACT_NODE_RANK] = MAP_NEEDS_NODES,
        [FACT_NODES] = MAP_NEEDS_NODES,
        [FACT_CROSS_RANK] = MAP_NEEDS_CROSS,
        [FACT_CROSS_SIZE] = MAP_NEEDS_CROSS,
    };
    unsigned needs = map->hardware_needs;
    if (map->counts_roles && map->has_app_role)
        needs |= MAP_NEEDS_APP_SIZES;
    if (map->names_hosts)
        needs |= MAP_NEEDS_HOST_NAMES;
    for (enum fact fact = 0; fact < FACT_ROLE_SIZE; fact++)
        if (needs_of[fact] && map_reads(map, fact_name(fact)))
            needs |= needs_of[fact];
    return needs;
}

size_t map_scope_count(const struct map *map)
{
    return map->scope_count;
}

bool map_scope_is_for_hardware(const struct map *map, size_t scope)
{
    const char *text = map->scopes[scope]->text;
    return scope_has_key(text, "gpu=") || scope_has_key(text, "nic=");
}

int map_describe_scope(const struct map *map, size_t scope, struct buffer *out)
{
    const struct map_scope *described = map->scopes[scope];
    if (!described->origin.file)
        return buffer_format(out, "--on %s", described->text);
    return buffer_format(out, "%s:%u: %s", described->origin.file, described->origin.line,
                         described->text);
}

void map_collect_globs(const struct map *map, enum map_kind kind, struct globs *globs)
{
    if (!map_has_kind(map, kind))
        return;
    for (size_t i = 0; i < map->rule_count; i++)
        if (map->rules[i].kind == kind)
            globs_add(globs, map->rules[i].name, 1);
}

int map_meets_requirement(const struct map_rule *rule, const char *value)
{
    if (!value || !*rule->value)
        return value && !*value;
    struct globs wanted = {0};
    globs_add(&wanted, rule->value, 1);
    bool matches = globs_match(&wanted, value);
    return globs_release(&wanted) < 0 ? -1 : matches;
}

bool map_is_excepted(const struct map_rule *rule, struct globs *excepts)
{
    return *rule->glob && globs_match(excepts, rule->name);
}
