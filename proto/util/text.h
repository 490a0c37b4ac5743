/* Small things that everyone does with text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/buffer.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* For strspn, which no locale changes. */
#define TEXT_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_DIGITS "0123456789"
#define TEXT_ALPHANUMERIC TEXT_LETTERS TEXT_DIGITS
#define TEXT_NAME_BYTES TEXT_ALPHANUMERIC "_"

/* What follows `prefix` in `text`, or NULL if it doesn't start so. */
const char *text_after(const char *text, const char *prefix);
/* What follows the last slash. */
const char *text_basename(const char *path);
/* Whether `word` is in a list that ends with NULL. */
bool text_is_one_of(const char *word, const char *const *list);
/* Copies what fits, and says whether all did. */
bool text_copy(char *into, size_t size, const char *text);
/* The text without the white space around it. It is cut in place. */
char *text_trim(char *text);

/* Decimal digits alone, up to `most`. -1 for anything else, NULL included. */
int64_t text_number(const char *text, int64_t max);
/* Seconds in "90", "90s", "15m", "2h", "7d" or "1h30m". -1 for anything else. */
int64_t text_duration(const char *text);

/* Appends `word` so that a POSIX shell reads it back as one word. Plain words stay bare. */
int text_shell_quote(struct buffer *out, const char *word);
/* Appends `text` using only letters, digits and "-./_", which no shell or launcher touches. */
int text_escape(struct buffer *out, const char *text);
/* Undoes text_escape on `length` bytes. Returns -1 if they are not of its making. */
int text_unescape(struct buffer *out, const char *escaped, size_t length);

struct suggestion {
    const char *typed;
    size_t distance;
    char word[64]; /* empty while nothing is near */
    char hint[96]; /* "; did you mean WORD?" to end a message with, or empty */
};

void suggest_offer(struct suggestion *suggestion, const char *candidate);
