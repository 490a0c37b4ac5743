/* Reads a verb's command line: its own options from a table, mixed with RULES if it takes them.
 *
 * Options are never abbreviated, and a value follows as the next word or after "=". The functions
 * that read don't return on a mistake: they print one line and exit 125. On --help they print the
 * help and exit 0. */
#pragma once

#include <stdbool.h>

#include "proto/map/reader.h"
#include "proto/util/error.h"

struct option_spec {
    const char *name;       /* "--ttl"; NULL ends a table */
    const char *short_name; /* "-n", or NULL */
    const char *value_name; /* "TIME"; NULL for a flag */
    const char *help;
    /* Set one of these three. A value is borrowed from the command line. */
    bool *flag;
    const char **value;
    int (*take)(void *arg, const char *value, struct error *error); /* returns 0 or -1 */
    void *arg;
};

struct command_spec {
    const char *verb;
    const char *usage;                 /* what follows "rankenv VERB " */
    const char *about;                 /* a paragraph or two, wrapped by hand */
    const struct option_spec *options; /* may be NULL */
    /* Optional: translates another launcher's option at words[0]. Returns the words with our option
     * in its place, or `words` itself if it doesn't know it, or NULL to refuse it. */
    char **(*translate_option)(void *arg, char **words, struct error *error);
    void *arg;
    int mistake_status; /* in place of 125, unless it is 0 */
};

/* Reads options, and adds rules to `rules` unless that is NULL. It stops after "--", or at the
 * first word that is neither an option nor a rule, and returns the words that are left. Call it
 * again for the words after an operand. It prints warnings about the new rules. */
char **options_read(const struct command_spec *command, char **args, struct map *rules);

/* Reads the whole command line of a verb whose only operand is an optional MAP. Returns that word,
 * or NULL. */
const char *options_read_map_name(const struct command_spec *command, char **args);
/* The same for a verb that takes RULES too. The caller gives them to map_lint, once it has the map
 * that they are added to. */
const char *options_read_map_name_and_rules(const struct command_spec *command, char **args,
                                            struct map *rules);

/* Prints the part of the help that describes RULES. */
void options_print_rules_help(void);

/* Returns the settings with which rules are read here, for a verb that reads map text itself. */
struct map_reader_options options_for_reader(void);
/* A map_warner that prints the first few warnings. */
void options_warn(void *unused, const char *text);

/* Returns static text to end a message about a stray word: advice to use -f if the word names a
 * file that is not a program, and otherwise "". `word` may be NULL. */
const char *options_file_hint(const char *word);
