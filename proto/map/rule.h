/* The rules of a map, for code that builds or shows one. Most builders want reader.h, which also
 * captures forwarded values and keeps track of scope and separator. */
#pragma once

#include <stdint.h>

#include "proto/map/map.h"
#include "proto/util/exec.h"

enum {
    MAP_MAX_VARIABLE_LENGTH = EXEC_MAX_STRING_LENGTH, /* "NAME=VALUE" and its NUL */
    MAP_MAX_SEPARATOR_LENGTH = 64,
};

#define MAP_SEPARATOR_TOO_LONG "the separator is over the limit of 64 bytes"

/* These numbers are stored: never change one. */
enum map_kind {
    MAP_SET = 1,
    MAP_DEFAULT = 2,
    MAP_UNSET = 3,
    MAP_PREPEND = 4,
    MAP_APPEND = 5,
    MAP_FORWARD = 6,
    MAP_TEMPLATE = 7,
    MAP_CLEAN = 8,
    MAP_KEEP = 9,
    MAP_ROLE = 10,
    MAP_EXCEPT = 11,
    MAP_SECRET = 12,
    MAP_FALLBACK = 13, /* what the name means to later rules where the rank lacks it */
    MAP_KIND_END
};

struct map_origin {
    const char *file; /* NULL for the command line */
    uint32_t line;    /* 0 for the file as a whole */
};

struct map_scope {
    const char *text;
    struct map_origin origin;
    size_t number; /* counts from 1 once it limits a rule */
};

/* Text that a kind doesn't use is "". It may be given as NULL. */
struct map_rule {
    enum map_kind kind;
    const char *name;        /* a variable, a glob or a role */
    const char *value;       /* a value, a template or a role's ranks */
    const char *separator;   /* of a prepend or append */
    const char *glob;        /* that made a forward copy this variable */
    struct map_scope *scope; /* from map_add_scope; NULL for every rank */
    struct map_origin origin;
    bool expands;        /* the value of a set, default, prepend or append is a template */
    bool reads_original; /* a template that sees the environment as it was before the map */
};

static inline bool map_rule_expands(const struct map_rule *rule)
{
    return rule->expands || rule->kind == MAP_TEMPLATE;
}

/* "set", "default" and so on. */
const char *map_kind_name(enum map_kind kind);
bool map_kind_has_value(enum map_kind kind);
/* Whether it holds for the whole map, whatever scope it stands in. */
bool map_kind_is_global(enum map_kind kind);

/* These check and copy. Their errors don't say where the rule stands, and never show a value. */
struct map_scope *map_add_scope(struct map *map, const char *text, struct map_origin origin,
                                struct error *error);
/* What both `outer`, which may be NULL, and `text` allow. */
struct map_scope *map_add_inner_scope(struct map *map, const struct map_scope *outer,
                                      const char *text, struct map_origin origin,
                                      struct error *error);
int map_add(struct map *map, const struct map_rule *rule, struct error *error);

/* Valid until the next rule is added. */
const struct map_rule *map_rule_at(const struct map *map, size_t index);

/* Puts "FILE:LINE: " before the error's text if the origin has a file. Returns -1. */
int map_blame(struct map_origin origin, struct error *error);
