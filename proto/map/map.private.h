/* The inside of a map, for this folder alone. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"
#include "proto/util/arena.h"
#include "proto/util/table.h"

#define MAP_TOO_LARGE "the map is over the limit of 16 MiB"
#define MAP_TOO_LONG "%.80s takes %zu bytes, over Linux's limit of 128 KiB for one variable"

struct map_file {
    uint32_t number; /* from 1 */
    /* A hash of the real path and the scope of the file that the command line named, which is this
     * one or has included it. 0 for a preset, and for what has no path. */
    uint64_t identity;
    char name[];
};

struct map {
    struct arena arena;
    struct map_rule *rules;
    size_t rule_count;
    size_t rules_allocated;
    struct map_scope **scopes;
    size_t scope_count;
    size_t scopes_allocated;
    size_t text_bytes;  /* less than the encoding takes */
    struct table files; /* struct map_file */
    struct table reads; /* the names that templates read */
    unsigned kinds;     /* a bit for each kind that it has */
    bool counts_roles;  /* a template reads a role's size, or the rank within it */
    bool has_app_role;
    bool names_hosts; /* in a scope */
    uint64_t files_key;
    bool inherited;
};

static inline bool map_has(const struct map *map, enum map_kind kind)
{
    return map->kinds & 1U << kind;
}

/* map_add for a rule with no NULL text, all of which is in the map's arena already. */
int map_adopt(struct map *map, const struct map_rule *rule, struct error *error);
/* Gives a scope its number, if it has none. */
int map_number_scope(struct map *map, struct map_scope *scope, struct error *error);
/* Replaces *file, unless it is NULL, with the map's own copy. */
int map_intern_file(struct map *map, const char **file, struct error *error);
/* The same, and gives the file an identity unless that is 0. */
int map_identify_file(struct map *map, const char **file, uint64_t identity, struct error *error);

/* Adds the globs of all rules of one kind. */
void map_collect_globs(const struct map *map, enum map_kind kind, struct globs *globs);
/* Whether a glob forwarded this variable and an except rule names it. */
bool map_is_excepted(const struct map_rule *rule, struct globs *excepts);
