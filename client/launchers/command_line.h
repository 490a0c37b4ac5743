/* Reads and edits the options of another launcher's command line. Returned strings point into the
 * command's words. */
#pragma once

#include <stdbool.h>

#include "proto/util/argv.h"

/* If word `at` is the long option `name`, or an abbreviation of at least `shortest` characters,
 * returns its value and sets *holder to the index of the word that has it. Otherwise, or if the
 * value is missing, returns NULL. */
const char *command_option(const struct argv *command, size_t at, const char *name, size_t shortest,
                           size_t *holder);
/* Replaces `value`, which command_option found in word `holder`. */
void command_set_option(struct argv *command, size_t holder, const char *value, const char *with);

/* One program of a launcher's command line, "OPTIONS PROGRAM ARGUMENTS : OPTIONS PROGRAM...".
 * Its options are the words from `first` up to `program`, which is NULL or ":" if it names none. */
struct command_app {
    size_t first;
    size_t program;
};

/* A launcher's syntax: how many words the option at words[0] takes up, itself included. */
typedef size_t command_syntax(char *const *words);

/* Moves a zeroed `app` to the first one, or any other to the next. Returns false after the last. */
bool command_next_app(const struct argv *command, command_syntax *syntax, struct command_app *app);
bool command_has_program(const struct argv *command, const struct command_app *app);

/* A launcher's options, as lists for command_is_option, by how many values follow. */
struct command_options {
    const char *flags;
    const char *with_one;
    const char *with_two;
};

/* A command_syntax by those lists. An option that is in none may be a newer release's or a
 * plugin's: the next word is its value, unless that is an option or a program that can be run. */
size_t command_option_words(char *const *words, const struct command_options *options);
/* Whether the word is one of `names`, which are separated by spaces, after one dash or two and
 * before any equals sign. */
bool command_is_option(const char *word, const char *names);
/* For an option with one value: returns what follows its equals sign, or else the next word, which
 * may be NULL. */
const char *command_value(char *const *option);
/* The index of the word that has that value, for the option at `at`. */
size_t command_value_holder(const struct argv *command, size_t at);
