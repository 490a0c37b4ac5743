/* Numbers are read by hand because strtol accepts signs and leading blanks. */
#include "proto/util/text.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define WHITE_SPACE " \t\n\v\f\r"

enum {
    MAX_SUGGESTION_LENGTH = sizeof((struct suggestion *)0)->word - 1,
    /* A suggestion may differ by one edit for every three characters, and by three at most. */
    CHARACTERS_PER_EDIT = 3,
    MAX_EDITS = 3,
    /* From this length on, the typed word also suggests any candidate that starts with it. */
    MIN_ABBREVIATION_LENGTH = 4,
};

static const char hex_digits[] = "0123456789abcdef";

bool text_equal(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool text_is_one_of(const char *word, const char *const *list)
{
    for (; *list; list++)
        if (strcmp(word, *list) == 0)
            return true;
    return false;
}

bool text_list_has(const char *list, const char *item,
                   int (*compare)(const char *, const char *, size_t))
{
    while (list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(item) && compare(list, item, length) == 0)
            return true;
        list = list[length] ? list + length + 1 : NULL;
    }
    return false;
}

bool text_copy(char *into, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    memmove(into, text, length);
    bool whole = text[length] == '\0';
    into[length] = '\0';
    return whole;
}

char *text_trim(char *text)
{
    text += strspn(text, WHITE_SPACE);
    char *end = text + strlen(text);
    while (end > text && strchr(WHITE_SPACE, end[-1]))
        *--end = '\0';
    return text;
}

/* Moves *text past the digits. Returns -1 if there are none, or if they come to more than `max`. */
static int64_t read_digits(const char **text, int64_t max)
{
    const char *start = *text;
    int64_t number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text) {
        int digit = **text - '0';
        if (digit > max || number > (max - digit) / 10)
            return -1;
        number = number * 10 + digit;
    }
    return *text == start ? -1 : number;
}

int64_t text_number(const char *text, int64_t max)
{
    if (!text)
        return -1;
    int64_t number = read_digits(&text, max);
    return *text ? -1 : number;
}

/* Returns 0 for a character that is no unit. */
static int64_t seconds_in_unit(char unit)
{
    switch (unit) {
    case 's':
        return 1;
    case 'm':
        return 60;
    case 'h':
        return 60 * 60;
    case 'd':
        return 24 * 60 * 60;
    default:
        return 0;
    }
}

int64_t text_duration(const char *text)
{
    if (!*text)
        return -1;
    int64_t bare_seconds = text_number(text, INT32_MAX);
    if (bare_seconds >= 0)
        return bare_seconds;

    int64_t total = 0;
    for (; *text; text++) {
        int64_t count = read_digits(&text, INT32_MAX);
        int64_t unit = seconds_in_unit(*text);
        if (count < 0 || unit == 0)
            return -1;
        total += count * unit;
        if (total > INT32_MAX)
            return -1;
    }
    return total;
}

int text_shell_quote(struct buffer *out, const char *word)
{
    /* zsh expands a word that starts with "=". */
    if (*word && *word != '=' && !word[strspn(word, TEXT_ALPHANUMERIC "-./_+,:=@")])
        return buffer_add_text(out, word);
    buffer_add_char(out, '\'');
    for (; *word; word++) {
        if (*word == '\'')
            buffer_add_text(out, "'\\''");
        else
            buffer_add_char(out, *word);
    }
    return buffer_add_char(out, '\'');
}

int text_escape(struct buffer *out, const char *text)
{
    for (;;) {
        size_t plain = strspn(text, TEXT_ALPHANUMERIC "-./");
        int result = buffer_append(out, text, plain);
        unsigned char byte = (unsigned char)text[plain];
        if (!byte)
            return result;
        buffer_append(out, (char[]){'_', hex_digits[byte >> 4], hex_digits[byte & 15]}, 3);
        text += plain + 1;
    }
}

/* Returns -1 for anything but a digit that text_escape writes. */
static int hex_value(char digit)
{
    const char *found = memchr(hex_digits, digit, sizeof hex_digits - 1);
    return found ? (int)(found - hex_digits) : -1;
}

int text_unescape(struct buffer *out, const char *escaped, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char byte = escaped[i];
        if (byte == '_') {
            if (i + 2 >= length)
                return -1;
            int high = hex_value(escaped[i + 1]);
            int low = hex_value(escaped[i + 2]);
            if (high < 0 || low < 0)
                return -1;
            byte = (char)(high << 4 | low);
            i += 2;
        }
        if (byte == '\0')
            return -1;
        if (buffer_add_char(out, byte) < 0)
            return -1;
    }
    return out->failed ? -1 : 0;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Counts the edits that turn one word into the other. Swapping two neighbours is one edit, and a
 * change of case is none. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned char cost[MAX_SUGGESTION_LENGTH + 1][MAX_SUGGESTION_LENGTH + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            int best = (int)(i + j);
            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_length][b_length];
}

void text_suggest(struct suggestion *suggestion, const char *candidate)
{
    size_t typed_length = strnlen(suggestion->typed, MAX_SUGGESTION_LENGTH + 1);
    size_t length = strnlen(candidate, MAX_SUGGESTION_LENGTH + 1);
    if (typed_length > MAX_SUGGESTION_LENGTH || length > MAX_SUGGESTION_LENGTH)
        return;
    size_t edits = edit_distance(suggestion->typed, typed_length, candidate, length);
    size_t allowed_edits = MIN(MAX_EDITS, MAX(typed_length, length) / CHARACTERS_PER_EDIT);
    bool abbreviates =
        typed_length >= MIN_ABBREVIATION_LENGTH && text_after(candidate, suggestion->typed);
    if (edits > allowed_edits && !abbreviates)
        return;
    if (*suggestion->word && edits >= suggestion->distance)
        return;
    suggestion->distance = edits;
    memcpy(suggestion->word, candidate, length + 1);
    snprintf(suggestion->hint, sizeof suggestion->hint, "; did you mean %s?", suggestion->word);
}
