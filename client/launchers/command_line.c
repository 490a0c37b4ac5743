/* Nothing here knows a particular launcher. Each passes its own syntax or lists of options. */
#include "client/launchers/command_line.h"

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
    if (word[length] == '=') {
        *holder = at;
        return word + length + 1;
    }
    *holder = at + 1;
    return command->words[at + 1];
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
    at++; /* past the launcher's name, or the colon */
    if (at >= command->count)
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
    while (*names) {
        size_t size = strcspn(names, " ");
        if (size == length && strncmp(names, word, length) == 0)
            return true;
        names += size;
        if (*names == ' ')
            names++;
    }
    return false;
}

const char *command_value(char *const *option)
{
    const char *equals = strchr(*option, '=');
    return equals ? equals + 1 : option[1];
}

size_t command_value_holder(const struct argv *command, size_t at)
{
    return strchr(command->words[at], '=') ? at : at + 1;
}

static bool is_runnable(const char *word)
{
    char path[PATH_MAX];
    struct error ignored;
    return exec_find(word, getenv("PATH"), path, &ignored) == 0 ||
           exec_find(word, ".", path, &ignored) == 0;
}

size_t command_option_words(char *const *words, const struct command_options *options)
{
    bool attached = strchr(*words, '=') != NULL;
    if (command_is_option(*words, options->with_two))
        return attached ? 2 : 3;
    if (attached || command_is_option(*words, options->flags))
        return 1;
    if (command_is_option(*words, options->with_one))
        return 2;
    const char *next = words[1];
    if (!next || *next == '-' || strcmp(next, ":") == 0)
        return 1;
    return is_runnable(next) ? 1 : 2;
}
