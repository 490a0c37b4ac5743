/* A map: an ordered list of rules, and the bytes that it travels and is stored as.
 *
 * A map owns its rules, its scopes and all their text, and copies what it is given. Functions that
 * return an int give 0, or -1 with the error set, unless they say otherwise. Most code that builds
 * a map wants reader.h, which also captures forwarded values and tracks scope and separator. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/map/facts.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"
#include "proto/util/exec.h"

enum {
    MAP_MAX_BYTES = 16 * 1024 * 1024, /* encoded */
    MAP_MAX_RULES = 100000,
    MAP_MAX_VARIABLE_LENGTH = EXEC_MAX_STRING_LENGTH, /* "NAME=VALUE" and its NUL */
    MAP_MAX_SEPARATOR_LENGTH = 64,
    MAP_ID_LENGTH = 16, /* of the random id that a map gets when it is published */
};

/* The first line of a map file that we write. */
#define MAP_FILE_HEADING "# rankenv-map 2\n"

/* The glob of a require rule that has only a name: any value but an empty one. */
#define MAP_ANY_VALUE "?*"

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
    MAP_REQUIRE = 14,  /* its value is a glob that the variable's final value must match */
    MAP_SAME = 15,
    MAP_MKDIR = 16, /* makes the folder that the variable finally names */
    MAP_KIND_END
};

/* Where a rule or a scope was written. */
struct map_origin {
    const char *file; /* NULL for the command line */
    uint32_t line;    /* 0 for the file as a whole */
};

struct map_scope {
    const char *text; /* as scope_normalize leaves it */
    struct map_origin origin;
    size_t number; /* counts from 1 once it limits a rule, and is 0 until then */
};

/* Text that a kind doesn't use is "". It may be given to map_add as NULL. */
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

/* What the rules did to one variable, as eval.h reports it. */
struct map_change {
    const char *name;
    const char *value; /* NULL where it was removed */
    /* A set, unset or clean holds for every rank, so the old value can matter to none. */
    bool unconditional;
    const struct map_rule *rule; /* the last that changed it; NULL for a fact */
    /* Not NULL if rules have added to the value: its list's separator, or "" for plain text. */
    const char *separator;
    const char *kept; /* then what they added to: the old value or its default; may be NULL */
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
    MAP_NEEDS_GPUS = 1 << 8, /* the rank's share, those that it is to see, and their vendor */
    MAP_NEEDS_NIC = 1 << 9,  /* the interface and the RDMA device */
    MAP_NEEDS_CPUS = 1 << 10,
    MAP_NEEDS_NUMA = 1 << 11,
    MAP_NEEDS_HARDWARE = MAP_NEEDS_GPUS | MAP_NEEDS_NIC | MAP_NEEDS_CPUS | MAP_NEEDS_NUMA,
};

/* The bit of MAP_NEEDS_HARDWARE that stands for the fact, or 0 for any other fact. */
unsigned map_need_of_hardware(enum fact fact);

/* Whether the rule's value is a template. */
static inline bool map_rule_expands(const struct map_rule *rule)
{
    return rule->expands || rule->kind == MAP_TEMPLATE;
}

/* "set", "default" and so on. */
const char *map_kind_name(enum map_kind kind);
bool map_kind_has_value(enum map_kind kind);
/* Whether such a rule changes nothing, and acts on its variable's value after all maps. */
static inline bool map_kind_uses_result(enum map_kind kind)
{
    return kind == MAP_REQUIRE || kind == MAP_MKDIR;
}
/* Whether such a rule holds for the whole map, whatever scope it stands in. */
bool map_kind_is_global(enum map_kind kind);

/* Puts "FILE:LINE: " before the error's text if the origin has a file. Returns -1. */
int map_prefix_origin(struct map_origin origin, struct error *error);

/* Building a map. */

struct map;

/* Returns an empty map, or NULL if memory runs out. */
struct map *map_create(void);
/* Accepts NULL. */
void map_destroy(struct map *map);

/* These three check what they are given. Their errors don't say where the rule stands, and never
 * show a value. The first two return a scope for the map's rules to use, or NULL. */
struct map_scope *map_add_scope(struct map *map, const char *text, struct map_origin origin,
                                struct error *error);
/* The scope of the ranks that both `outer`, which may be NULL, and `text` allow. */
struct map_scope *map_add_inner_scope(struct map *map, const struct map_scope *outer,
                                      const char *text, struct map_origin origin,
                                      struct error *error);
int map_add(struct map *map, const struct map_rule *rule, struct error *error);

/* Adds the rules of `more` after the map's own. */
int map_extend(struct map *map, const struct map *more, struct error *error);
/* The same, but limits them to the ranks of one app. Global rules stay global. */
int map_extend_app(struct map *map, const struct map *more, uint32_t app, struct error *error);
/* Marks a map that a job has from the shell or job that submitted it. */
void map_mark_inherited(struct map *map);
void map_set_files_key(struct map *map, uint64_t key);

/* What a map tells about itself. */

/* Equal for maps whose command lines named the same files; 0 if it named none. */
uint64_t map_files_key(const struct map *map);
/* Whether it was read from any files, even if they had no rules. */
bool map_has_files(const struct map *map);
size_t map_rule_count(const struct map *map);
/* The rule is valid until the next is added. */
const struct map_rule *map_rule_at(const struct map *map, size_t index);
/* The enum map_need bits, which are the same for every rank. */
unsigned map_needs(const struct map *map);
bool map_has_kind(const struct map *map, enum map_kind kind);
/* Whether a template, or a rule that uses the result, of the map reads this variable. */
bool map_reads(const struct map *map, const char *name);
/* The value of the last fallback rule for this name, or NULL. */
const char *map_fallback(const struct map *map, const char *name);
/* Counts the scopes that limit some rule. Callers number them from 0. */
size_t map_scope_count(const struct map *map);
/* Whether it goes by the kind of hardware, so that matching no rank is no sign of a mistake. */
bool map_scope_is_for_hardware(const struct map *map, size_t scope);
/* Appends the scope and where it stands, as "train.env:7: role=server". Returns as buffer_format.
 */
int map_describe_scope(const struct map *map, size_t scope, struct buffer *out);

/* A map as bytes, in encoding.c, and as text, in writer.c. */

/* Appends the map's bytes, or on failure nothing. */
int map_encode(const struct map *map, struct buffer *out, struct error *error);
/* Returns a new map, or NULL. It checks everything, since the bytes may come from anywhere, and
 * keeps no pointer into them. */
struct map *map_decode(const void *data, size_t size, struct error *error);
/* Appends a map file that reads back as the same rules. */
int map_to_text(const struct map *map, struct buffer *out, struct error *error);

/* Maps that apply in turn, `outer` before `inner`, in supersede.c. */

/* Replaces the rules that `outer` has from a file with those that `inner` has from it, so that
 * later rules build on what the file says now. Returns 1 if it has changed `outer`, 0 or -1. */
int map_refresh_files(struct map *outer, const struct map *inner, struct error *error);
/* To be called after that: removes the rules of `outer` that `inner` gives again. They are those
 * from a file that both have read, and if `outer` is inherited, those that `inner` repeats or
 * overwrites. A rule stays if a later one of `outer`, or of the maps `between`, reads or extends
 * its variable. Returns the same. */
int map_supersede(struct map *outer, const struct map *inner, const struct map *const *between,
                  size_t between_count, struct error *error);
/* To be called after that: removes the rules of `inner` that would extend a value once more, as
 * `outer` has done. Returns the same. */
int map_drop_repeats(const struct map *outer, struct map *inner, struct error *error);
/* Adds the rules of `more` after the map's own, with all three steps above. But a file that the map
 * has read keeps its place, unless it builds on or overrides what stands before it in `more`. */
int map_merge(struct map *map, const struct map *more, struct error *error);
/* Whether the rules of both in one map would do what the two do in turn. */
bool map_can_join(const struct map *outer, const struct map *inner);
