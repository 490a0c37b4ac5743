/* A map: an ordered list of rules, and the bytes that it travels and is stored as. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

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
