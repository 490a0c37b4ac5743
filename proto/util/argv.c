/* Copied words live in the list's arena, so a word that is replaced stays valid until the end. */
#include "proto/util/argv.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `count` words and the NULL after them. */
static bool reserve_words(struct argv *argv, size_t count)
{
    if (argv->failed)
        return false;
    if (count < argv->allocated)
        return true;
    size_t allocated = 2 * (count + 1);
    char **words = reallocarray(argv->words, allocated, sizeof *words);
    if (!words) {
        argv->failed = true;
        return false;
    }
    argv->words = words;
    argv->allocated = allocated;
    return true;
}

/* `word` is NULL if there was no memory for it. */
static void insert_borrowed(struct argv *argv, size_t at, char *word)
{
    if (!word)
        argv->failed = true;
    if (!reserve_words(argv, argv->count + 1))
        return;
    memmove(argv->words + at + 1, argv->words + at, (argv->count - at) * sizeof word);
    argv->words[at] = word;
    argv->words[++argv->count] = NULL;
}

__attribute__((format(printf, 2, 0))) static char *format_word(struct argv *argv,
                                                               const char *format, va_list args)
{
    char *text;
    if (vasprintf(&text, format, args) < 0)
        return NULL;
    char *word = arena_strdup(&argv->arena, text);
    free(text);
    return word;
}

void argv_init(struct argv *argv, char *const *words)
{
    *argv = (struct argv){0};
    if (reserve_words(argv, 0))
        argv->words[0] = NULL;
    for (; *words; words++)
        insert_borrowed(argv, argv->count, *words);
}

void argv_release(struct argv *argv)
{
    free(argv->words);
    arena_release(&argv->arena);
    *argv = (struct argv){0};
}

void argv_insert(struct argv *argv, size_t at, const char *word)
{
    insert_borrowed(argv, at, arena_strdup(&argv->arena, word));
}

void argv_add(struct argv *argv, const char *word)
{
    argv_insert(argv, argv->count, word);
}

void argv_addf(struct argv *argv, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    insert_borrowed(argv, argv->count, format_word(argv, format, args));
    va_end(args);
}

void argv_add_all(struct argv *argv, char *const *words)
{
    for (; *words; words++)
        argv_add(argv, *words);
}

void argv_add_buffer(struct argv *argv, struct buffer *word)
{
    argv->failed |= word->failed;
    argv_add(argv, buffer_text(word));
    buffer_release(word);
}

void argv_replace(struct argv *argv, size_t at, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *word = format_word(argv, format, args);
    va_end(args);
    if (!word)
        argv->failed = true;
    if (!argv->failed)
        argv->words[at] = word;
}
