#include "client/launchers/command_line.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/exec.h"

const char *command_option(const struct argv *command, size_t at, const char *name, size_t shortest,
                           size_t *holder)
{
    const char *word = command->words[at];
    size_t length = strcspn(word, "=");
    if (length < shortest || strncmp(word, name, length) != 0)
        return NULL;
    *holder = word[length] ? at : at + 1;
    return word[length] ? word + length + 1 : command->words[at + 1];
}

void command_set_option(struct argv *command, size_t holder, const char *value, const char *with)
{
    const char *word = command->words[holder];
    argv_replace(command, holder, "%.*s%s", (int)(value - word), word, with);
}

bool command_next_app(const struct argv *command, command_syntax *syntax, struct command_app *app)
{
    size_t at = app->program;
    while (app->first && at < command->count && strcmp(command->words[at], ":") != 0)
        at++;
    if (++at >= command->count)
        return false;
    app->first = at;
    while (at < command->count && command->words[at][0] == '-') {
        if (strcmp(command->words[at], "--") == 0) {
            at++;
            break;
        }
        at += syntax(command->words + at);
    }
    app->program = at < command->count ? at : command->count;
    return true;
}

bool command_has_program(const struct argv *command, const struct command_app *app)
{
    return app->program < command->count && strcmp(command->words[app->program], ":") != 0;
}

bool command_is_option(const char *word, const char *names)
{
    if (*word != '-')
        return false;
    word += word[1] == '-' ? 2 : 1;
    size_t length = strcspn(word, "=");
    for (const char *at = names; *at; at += *at == ' ') {
        size_t size = strcspn(at, " ");
        if (size == length && strncmp(at, word, length) == 0)
            return true;
        at += size;
    }
    return false;
}

static bool can_run(const char *word)
{
    char path[PATH_MAX];
    struct error absent;
    return exec_find(word, getenv("PATH"), path, &absent) == 0 ||
           exec_find(word, ".", path, &absent) == 0;
}

size_t command_option_words(char *const *words, const struct command_options *options)
{
    size_t attached = strchr(*words, '=') != NULL;
    if (command_is_option(*words, options->with_two))
        return 3 - attached;
    if (attached || command_is_option(*words, options->flags))
        return 1;
    if (command_is_option(*words, options->with_one))
        return 2;
    return !words[1] || *words[1] == '-' || strcmp(words[1], ":") == 0 || can_run(words[1]) ? 1 : 2;
}
