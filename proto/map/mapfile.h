/* The words of the map language, which files and command lines share, and the parser of map
 * files. A map file is a .env file that may also have rules as lines and scopes as sections. */
#pragma once

#include "proto/map/map.h"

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
/* Returns NULL if there is no such word. */
const struct map_word *map_word_named(const char *name);

struct builder;

/* Carries out a word as map_reader_word does. It may parse another file. */
typedef int mapfile_word_handler(void *arg, const char *word, const char *argument,
                                 struct error *error);

/* Parses a whole file. Variables and lists of names go to the builder; a section, as the word "on",
 * and any other line go to `handle_word`. Returns 0, or -1 with the builder's line at the fault. A
 * NUL must follow the text. */
int mapfile_parse(struct builder *builder, const char *text, size_t size,
                  mapfile_word_handler *handle_word, void *arg, struct error *error);
