/* The inside of a map, and the functions of map.c that are only for this folder. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/table.h"

#define MAP_TOO_LARGE "the map is over the limit of 16 MiB"
#define MAP_TOO_LONG "%.80s takes %zu bytes, over Linux's limit of 128 KiB for one variable"
#define MAP_SEPARATOR_TOO_LONG "the separator is over the limit of 64 bytes"
#define MAP_DEFAULT_SEPARATOR ":"

/* A file that the map was read from. */
struct map_file {
    uint32_t number; /* from 1 */
    /* A hash of the real path and the scope of the file that the command line named, which is this
     * one or has included it. 0 for a preset, and for what has no path. */
    uint64_t identity;
    char name[];
};

struct map {
    struct arena arena; /* holds the text, the scopes and the files */
    struct map_rule *rules;
    size_t rule_count;
    size_t rules_allocated;
    struct map_scope **scopes; /* those that have a number */
    size_t scope_count;
    size_t scopes_allocated;
    size_t text_bytes;  /* less than the encoding takes, so a huge map can be refused early */
    struct table files; /* struct map_file, by name */
    uint64_t files_key; /* the sum of the identities of the files that the command line named */
    bool inherited;     /* see map_mark_inherited */

    /* A summary, kept up as rules are added, so that a rank needn't search them. */
    struct table reads; /* the names that templates read */
    unsigned kinds;     /* a bit for each kind of rule that it has */
    bool counts_roles;  /* a template reads a role's size, or the rank within it */
    bool has_app_role;
    bool names_hosts;        /* in a scope */
    unsigned hardware_needs; /* of enum map_need */
};

static inline bool map_kind_extends_list(enum map_kind kind)
{
    return kind == MAP_PREPEND || kind == MAP_APPEND;
}

/* What counts against MAP_MAX_VARIABLE_LENGTH: the name, the "=", the value and a NUL. */
static inline size_t map_variable_size(size_t name_length, size_t value_length)
{
    return name_length + value_length + sizeof "=";
}

/* map_add for a rule with no NULL text, all of which is in the map's arena already. */
int map_adopt_rule(struct map *map, const struct map_rule *rule, struct error *error);
/* Leaves the map with no rules, but with its scopes, files and text. Returns the rules that it had,
 * as an array to free. */
struct map_rule *map_take_rules(struct map *map, size_t *count);
/* Gives a scope its number, if it has none. */
int map_number_scope(struct map *map, struct map_scope *scope, struct error *error);
/* Adds *file to the map's files, and replaces it with the map's own copy of the name. It does
 * nothing for a NULL *file. An `identity` of 0 leaves the file's as it is. */
int map_intern_file(struct map *map, const char **file, uint64_t identity, struct error *error);

/* Adds the globs of all rules of one kind to the set. */
void map_collect_globs(const struct map *map, enum map_kind kind, struct globs *globs);
/* Returns 1 if a require rule accepts this value, which is NULL for none, 0 if it doesn't, or -1 if
 * memory runs out. */
int map_meets_requirement(const struct map_rule *rule, const char *value);
/* Whether a glob forwarded this variable, and one of `excepts` matches it. */
bool map_is_excepted(const struct map_rule *rule, struct globs *excepts);
