/* Builds a map as a command line or a file does: rule by rule, under the scope, separator and
 * format that came before. Forwarded values are captured at once. Whoever calls this links jansson.
 *
 * After an error the map may hold part of a file, so it is only to be destroyed. */
#pragma once

#include <limits.h>

#include "proto/map/map.h"
#include "proto/util/env.h"

typedef void map_warner(void *arg, const char *text);

struct map_reader;

/* Any of these may be zero. */
struct map_reader_options {
    const struct env *head; /* the publishing shell; by default environ, when first needed */
    /* The same less what maps in force have done to it, and their ticket. Those maps will be
     * applied again, or superseded, so what a rule falls back on must not have them in it. */
    const struct env *unmapped;
    const char *ticket;
    int (*find_preset)(const char *name, char path[PATH_MAX], struct error *error);
    /* Runs a script, and adds what it changes with map_reader_add. */
    int (*run_script)(struct map_reader *reader, const struct map_reader_options *options,
                      const struct map *so_far, const char *path, struct error *error);
    bool text_is_own; /* that of map_reader_text is the user's, so it may run scripts */
    map_warner *warn;
    void *arg;
    bool no_files; /* for text from someone else: it may name no file and no preset */
};

/* A word of the language: "--WORD ARGUMENT" on a command line, "WORD ARGUMENT" in a file. */
struct map_word {
    const char *name; /* NULL ends the table */
    const char *short_option;
    const char *argument; /* as the help shows it; NULL if it takes none */
    const char *help;
    enum map_syntax {
        MAP_TAKES_NOTHING,
        MAP_TAKES_ASSIGNMENT,
        MAP_TAKES_NAMES, /* several, in a file */
        MAP_TAKES_TEXT,
    } syntax;
    enum map_kind kind; /* 0 for a word that adds no rule of its own */
};

extern const struct map_word map_words[];
const struct map_word *map_word_named(const char *name);

struct map_reader *map_reader_create(struct map *map, const struct map_reader_options *options);
void map_reader_destroy(struct map_reader *reader);

/* As "--WORD ARGUMENT": ("set", "A=1"), ("on", "rank=0"), ("preset", "torch"), ("clean", NULL). */
int map_reader_word(struct map_reader *reader, const char *word, const char *argument,
                    struct error *error);
/* One rule whose parts are apart already. `value` is NULL for a kind that takes none, such as
 * MAP_FORWARD; `name` too for MAP_CLEAN. */
int map_reader_add(struct map_reader *reader, enum map_kind kind, const char *name,
                   const char *value, struct error *error);
/* As "--file FILE", for a file that is in memory. */
int map_reader_text(struct map_reader *reader, const char *file, const void *data, size_t size,
                    struct error *error);
/* Gives the warnings that need the whole map, about the rules added since the last call. */
void map_reader_finish(struct map_reader *reader);

/* Create, text, finish and destroy in one. Returns a new map, or NULL. */
struct map *map_from_text(const char *file, const void *data, size_t size,
                          const struct map_reader_options *options, struct error *error);

/* What map_reader_finish does, for the rules from `first_rule` on: use it after map_extend. */
void map_lint(const struct map *map, size_t first_rule, map_warner *warn, void *arg);
/* Warns of each scope whose ranks all lie beyond a launch of this size. */
void map_lint_size(const struct map *map, int32_t size, map_warner *warn, void *arg);
