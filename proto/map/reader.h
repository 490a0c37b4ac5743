/* Builds a map as a command line or a file does: rule by rule, under the scope, separator and
 * format that came before. Forwarded values are captured at once. Whoever calls this links jansson.
 *
 * Functions that return an int give 0, or -1 with the error set. The map may then hold part of a
 * file, so it is only to be destroyed. */
#pragma once

#include <limits.h>

#include "proto/map/map.h"
#include "proto/map/mapfile.h"
#include "proto/util/env.h"

/* `text` is one line, and lasts only for the call. */
typedef void map_warner(void *arg, const char *text);

struct map_reader;

/* Any of these may be zero. What they point to must outlive the reader. */
struct map_reader_options {
    const struct env *head; /* the publishing shell; by default environ, when first needed */
    /* The same without what the maps in force have done to it, and their ticket. Those maps will be
     * applied again, or superseded, so what a rule falls back on must not have them in it. */
    const struct env *unmapped;
    const char *ticket;
    int (*find_preset)(const char *name, char path[PATH_MAX], struct error *error);
    /* Runs a script, and adds what it changes with map_reader_add. options->head is set for it. */
    int (*run_script)(struct map_reader *reader, const struct map_reader_options *options,
                      const struct map *so_far, const char *path, struct error *error);
    bool text_is_own; /* the text of map_reader_text is the user's, so it may run scripts */
    map_warner *warn;
    void *arg;     /* for `warn` */
    bool no_files; /* for text from someone else: it may name no file and no preset */
};

/* Returns a reader that adds to `map`, which stays the caller's, or NULL if memory runs out.
 * `options` is copied, and may be NULL. */
struct map_reader *map_reader_create(struct map *map, const struct map_reader_options *options);
/* Accepts NULL. */
void map_reader_destroy(struct map_reader *reader);

/* As "--WORD ARGUMENT": ("set", "A=1"), ("on", "rank=0"), ("preset", "torch"), ("clean", NULL). */
int map_reader_word(struct map_reader *reader, const char *word, const char *argument,
                    struct error *error);
/* Adds one rule whose parts are apart already. `value` is NULL for a kind that takes none, such as
 * MAP_FORWARD, and so is `name` for MAP_CLEAN. */
int map_reader_add(struct map_reader *reader, enum map_kind kind, const char *name,
                   const char *value, struct error *error);
/* As "--file FILE", for a file that is in memory. */
int map_reader_text(struct map_reader *reader, const char *file, const void *data, size_t size,
                    struct error *error);
/* Gives the warnings that need the whole map, about the rules added since the last call. */
void map_reader_finish(struct map_reader *reader);

/* Reads one file that is in memory into a new map, for the caller to destroy. NULL on failure. */
struct map *map_from_text(const char *file, const void *data, size_t size,
                          const struct map_reader_options *options, struct error *error);

/* Warns of scopes that name a role which the map lacks, for the rules from `first_rule` on.
 * map_reader_finish calls this; call it yourself after map_extend. */
void map_lint(const struct map *map, size_t first_rule, map_warner *warn, void *arg);
/* Warns of each scope whose ranks all lie beyond a launch of this size. */
void map_lint_size(const struct map *map, int32_t size, map_warner *warn, void *arg);
