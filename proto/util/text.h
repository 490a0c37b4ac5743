/* Small operations on strings: matching, strict numbers, quoting, and suggestions for a misspelt
 * word. A result that is a pointer points into the argument. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "proto/util/buffer.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Sets of characters for strspn. Unlike isalpha and its kin, they are the same in every locale. */
#define TEXT_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_DIGITS "0123456789"
#define TEXT_ALPHANUMERIC TEXT_LETTERS TEXT_DIGITS
#define TEXT_NAME_BYTES TEXT_ALPHANUMERIC "_"

/* Either may be NULL, which equals only NULL. */
bool text_equal(const char *left, const char *right);

/* Returns what follows `prefix` in `text`, or NULL if `text` doesn't start with it. It is inline
 * because parsers try several prefixes at each byte, and most differ at once. */
static inline const char *text_after(const char *text, const char *prefix)
{
    if (*prefix && *prefix != *text)
        return NULL;
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Returns what follows the last slash, or all of `path` if it has none. */
const char *text_basename(const char *path);
/* Whether `word` is in a list that ends with NULL. */
bool text_is_one_of(const char *word, const char *const *list);
/* Whether a list with commas, such as the value of --export, has this item. `list` may be NULL.
 * `compare` is strncmp or strncasecmp. */
bool text_list_has(const char *list, const char *item,
                   int (*compare)(const char *, const char *, size_t));
/* Copies as much as fits, with a NUL after it. Returns whether all of the text did. */
bool text_copy(char *into, size_t size, const char *text);
/* Returns the text without the white space around it. Its end is cut off in place. */
char *text_trim(char *text);

/* Reads a number from 0 to `max` that is written in decimal digits alone. Returns -1 for anything
 * else, NULL included. */
int64_t text_number(const char *text, int64_t max);
/* Returns the seconds in "90", "90s", "15m", "2h", "7d" or "1h30m", or -1 for anything else. */
int64_t text_duration(const char *text);

/* These three return 0, or -1 if the buffer fails. */

/* Appends `word` so that a POSIX shell reads it back as one word. Plain words get no quotes. */
int text_shell_quote(struct buffer *out, const char *word);
/* Appends `text` using only letters, digits and "-./_", which no shell or launcher touches. Any
 * other byte, and the underscore itself, becomes an underscore and two hex digits. */
int text_escape(struct buffer *out, const char *text);
/* Undoes text_escape on `length` bytes. It also fails for a malformed escape or a NUL. */
int text_unescape(struct buffer *out, const char *escaped, size_t length);

/* The word that someone probably meant. Set `typed`, zero the rest, and offer each candidate. */
struct suggestion {
    const char *typed;
    size_t distance; /* from `typed` to `word`, in edits */
    char word[64];   /* empty while no candidate is near enough */
    char hint[96];   /* "; did you mean WORD?" to end a message with, or empty */
};

/* Copies the candidate into the suggestion if it is near, and nearer than all earlier ones. */
void text_suggest(struct suggestion *suggestion, const char *candidate);
