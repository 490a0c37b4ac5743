#pragma once

#include <stdbool.h>

#include "proto/map/reader.h"
#include "proto/util/error.h"

/* Reads a verb's command line: its own options from a table, mixed with RULES where it takes them.
 * Options are never abbreviated, and a value follows as the next word or after "=". */

struct option_spec {
    const char *name;       /* "--ttl"; NULL ends a table */
    const char *short_name; /* "-n", or NULL */
    const char *value_name; /* "TIME"; NULL for a flag */
    const char *help;
    /* One of these three. */
    bool *flag;
    const char **value;
    int (*take)(void *arg, const char *value, struct error *error);
    void *arg;
};

struct command_spec {
    const char *verb;
    const char *usage; /* what follows "rankenv VERB " */
    const char *about; /* a paragraph or two, wrapped by hand */
    const struct option_spec *options;
    /* Optional, for an option that is none of ours: returns the words with ours in its place, or
     * `words` itself, or NULL to refuse it. */
    char **(*respell)(void *arg, char **words, struct error *error);
    void *arg;
};

/* Reads up to "--", which it passes, or the first word that is neither an option nor, where `rules`
 * isn't NULL, NAME=VALUE. Rules are added to `rules`. Returns the words that are left; it may be
 * called again with those after an operand. Prints warnings. On --help it prints the help and exits
 * 0; on an error it prints one line and exits 125. */
char **options_read(const struct command_spec *command, char **args, struct map *rules);
/* The same without the warnings that need a whole map, for a caller that calls map_lint itself. */
char **options_read_part(const struct command_spec *command, char **args, struct map *rules);

/* Prints the part of the help that describes RULES. */
void options_print_rules_help(void);

/* What options_read gives its reader, for a verb that reads map text itself. */
struct map_reader_options options_for_reader(void);
/* A map_warner that prints the first few warnings. */
void options_warn(void *unused, const char *text);

/* What people type out of habit from shells, env(1) and launchers. Nothing here shows a value. */

/* Our long option, without its dashes, for another tool's ("-u", "--env-file"), or NULL. */
const char *hints_our_word(const char *option);

/* These return -1, and say why, if a valid word can hardly be what was meant. */
int hints_check_bare_assignment(const char *word, bool follows_scope, struct error *warning);
int hints_check_rule(const struct map_word *rule, const char *argument, struct error *warning);

/* To end a message about a stray word, which may be NULL: a hint if it names a file, or "". */
const char *hints_file_hint(const char *word);

/* The optional MAP that several verbs take among their options. */

/* Reads the whole command line. Returns MAP or NULL, and exits if anything more is there. */
const char *operand_map(const struct command_spec *command, char **args);
/* The same, for a verb that takes RULES too. They are not linted. */
const char *operand_map_and_rules(const struct command_spec *command, char **args,
                                  struct map *rules);
