#include "client/launchers/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/exec.h"

void command_init(struct command *command, char *const *argv)
{
    *command = (struct command){0};
    while (argv[command->count])
        command->count++;
    command->argv = calloc(command->count + 1, sizeof(char *));
    command->failed = !command->argv;
    if (command->argv)
        memcpy(command->argv, argv, command->count * sizeof(char *));
    else
        command->count = 0;
}

void command_release(struct command *command)
{
    free(command->argv);
    arena_release(&command->arena);
    *command = (struct command){0};
}

void command_insert(struct command *command, size_t at, const char *word)
{
    char *copy = command->failed ? NULL : arena_strdup(&command->arena, word);
    char **argv = copy ? reallocarray(command->argv, command->count + 2, sizeof(char *)) : NULL;
    if (!argv) {
        command->failed = true;
        return;
    }
    memmove(argv + at + 1, argv + at, (command->count - at) * sizeof(char *));
    argv[at] = copy;
    argv[++command->count] = NULL;
    command->argv = argv;
}

void command_add(struct command *command, const char *word)
{
    command_insert(command, command->count, word);
}

void command_replace(struct command *command, size_t at, const char *format, ...)
{
    char *word = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&word, format, args);
    va_end(args);
    char *copy = length < 0 ? NULL : arena_strdup(&command->arena, word);
    if (length >= 0)
        free(word);
    if (copy)
        command->argv[at] = copy;
    else
        command->failed = true;
}

const char *command_option(const struct command *command, size_t at, const char *name,
                           size_t shortest, size_t *holder)
{
    const char *word = command->argv[at];
    size_t length = strcspn(word, "=");
    if (length < shortest || strncmp(word, name, length) != 0)
        return NULL;
    *holder = word[length] ? at : at + 1;
    return word[length] ? word + length + 1 : command->argv[at + 1];
}

void command_set_option(struct command *command, size_t holder, const char *value, const char *with)
{
    const char *word = command->argv[holder];
    command_replace(command, holder, "%.*s%s", (int)(value - word), word, with);
}

bool command_next_app(const struct command *command, command_syntax *syntax,
                      struct command_app *app)
{
    size_t at = app->program;
    while (app->first && at < command->count && strcmp(command->argv[at], ":") != 0)
        at++;
    if (++at >= command->count)
        return false;
    app->first = at;
    while (at < command->count && command->argv[at][0] == '-') {
        if (strcmp(command->argv[at], "--") == 0) {
            at++;
            break;
        }
        at += syntax(command->argv + at);
    }
    app->program = at < command->count ? at : command->count;
    return true;
}

bool command_has_program(const struct command *command, const struct command_app *app)
{
    return app->program < command->count && strcmp(command->argv[app->program], ":") != 0;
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
