/* A list of words for execve, which can be built up and edited.
 *
 * A zeroed list is empty. Running out of memory sets `failed` and makes later changes do nothing,
 * so a caller may make many changes and check once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/util/arena.h"
#include "proto/util/buffer.h"

struct argv {
    char **words; /* ends with NULL; is itself NULL until a word has been added */
    size_t count;
    size_t allocated;
    struct arena arena; /* holds the copied words */
    bool failed;
};

/* Starts a list with these words, which are borrowed and must outlive it. */
void argv_init(struct argv *argv, char *const *words);
void argv_release(struct argv *argv);

/* All of these copy what they are given. */
void argv_add(struct argv *argv, const char *word);
void argv_addf(struct argv *argv, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* `words` ends with NULL. */
void argv_add_all(struct argv *argv, char *const *words);
/* Adds the buffer's text as one word, and releases the buffer. A failed buffer fails the list. */
void argv_add_buffer(struct argv *argv, struct buffer *word);
void argv_insert(struct argv *argv, size_t at, const char *word);
void argv_replace(struct argv *argv, size_t at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
