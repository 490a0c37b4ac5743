/* A map: an ordered list of rules, and the bytes that it travels and is stored as. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"
#include "proto/util/exec.h"

enum {
    MAP_MAX_BYTES = 16 * 1024 * 1024, /* encoded */
    MAP_MAX_RULES = 100000,
    MAP_ID_LENGTH = 16, /* of the random id that a map gets when it is published */
};

/* Facts that cost something to learn, and are worked out only for a map that uses them. */
enum map_need {
    MAP_NEEDS_ROOT_HOST = 1 << 0,
    MAP_NEEDS_PORT = 1 << 1,
    MAP_NEEDS_NODES = 1 << 2, /* node_rank and nodes */
    MAP_NEEDS_APP_SIZES = 1 << 3,
    MAP_NEEDS_ROOT_ADDR = 1 << 4,
    MAP_NEEDS_INTERFACE = 1 << 5,
    MAP_NEEDS_CROSS = 1 << 6, /* cross_rank and cross_size */
    MAP_NEEDS_HOST_NAMES = 1 << 7,
};

/* The first line of a map file that we write. */
#define MAP_FILE_HEADING "# rankenv-map 2\n"

struct map;

struct map *map_create(void);
void map_destroy(struct map *map);

int map_encode(const struct map *map, struct buffer *out, struct error *error);
/* Checks everything: the bytes may come from anywhere. Keeps no pointer into them. */
struct map *map_decode(const void *data, size_t size, struct error *error);

/* Adds the rules of `more` after the map's own. */
int map_extend(struct map *map, const struct map *more, struct error *error);
/* The same, but limits them to the ranks of one app. What holds for a whole map still does. */
int map_extend_app(struct map *map, const struct map *more, uint32_t app, struct error *error);
/* Removes the rules of `outer` that `inner`, which applies after it, says anew: those from a file
 * that both have read, and if `outer` is inherited, those that `inner` repeats or overwrites.
 * A rule stays if a later one of `outer`, or of the maps `between`, reads its variable. Returns
 * whether any went, or -1. */
int map_supersede(struct map *outer, const struct map *inner, const struct map *const *between,
                  size_t between_count, struct error *error);
/* After that: removes the rules of `inner` that would extend a value once more as `outer` does. */
int map_drop_repeats(const struct map *outer, struct map *inner, struct error *error);
/* Whether the rules of both in one map would do what the two do in turn. */
bool map_can_join(const struct map *outer, const struct map *inner);
/* Marks a map that a job has from the shell or job that submitted it. */
void map_mark_inherited(struct map *map);
/* Equal for maps whose command lines named the same files; 0 if it named none. */
uint64_t map_files_key(const struct map *map);
void map_set_files_key(struct map *map, uint64_t key);
/* Appends a map file that reads back as the same rules. */
int map_to_text(const struct map *map, struct buffer *out, struct error *error);

/* Whether it was read from any, even if they had no rules. */
bool map_has_files(const struct map *map);
size_t map_rule_count(const struct map *map);
/* The enum map_need bits, the same for every rank. */
unsigned map_needs(const struct map *map);
/* Whether a rule of the map reads this variable. */
bool map_reads(const struct map *map, const char *name);

/* The scopes that limit some rule, numbered from 0. */
size_t map_scope_count(const struct map *map);
/* Appends the scope and where it stands, as "train.env:7: role=server". */
int map_describe_scope(const struct map *map, size_t scope, struct buffer *out);

/* The rules of a map, for code that builds or shows one. Most builders want reader.h, which also
 * captures forwarded values and keeps track of scope and separator. */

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
