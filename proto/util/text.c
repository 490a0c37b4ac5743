#include "proto/util/text.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define WHITE_SPACE " \t\n\v\f\r"

static const char hex_digits[] = "0123456789abcdef";

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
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
    for (char *end = text + strlen(text); end > text && strchr(WHITE_SPACE, end[-1]);)
        *--end = '\0';
    return text;
}

static int64_t read_digits(const char **text, int64_t max)
{
    int64_t number = -1;
    for (; **text >= '0' && **text <= '9'; ++*text) {
        int digit = **text - '0';
        number = number < 0 ? 0 : number;
        if (digit > max || number > (max - digit) / 10)
            return -1;
        number = number * 10 + digit;
    }
    return number;
}

int64_t text_number(const char *text, int64_t max)
{
    if (!text)
        return -1;
    int64_t number = read_digits(&text, max);
    return *text ? -1 : number;
}

int64_t text_duration(const char *text)
{
    static const char units[] = "smhd";
    static const int64_t seconds[] = {1, 60, 3600, 86400};
    int64_t total = text_number(text, INT32_MAX);
    if (total >= 0 || !*text)
        return total;
    for (total = 0; *text && total <= INT32_MAX; text++) {
        int64_t count = read_digits(&text, INT32_MAX);
        const char *unit = *text ? strchr(units, *text) : NULL;
        if (count < 0 || !unit)
            return -1;
        total += count * seconds[unit - units];
    }
    return total <= INT32_MAX ? total : -1;
}

int text_shell_quote(struct buffer *out, const char *word)
{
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

int text_unescape(struct buffer *out, const char *escaped, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char byte = escaped[i];
        if (byte == '_') {
            const char *high = i + 2 < length ? memchr(hex_digits, escaped[i + 1], 16) : NULL;
            const char *low = high ? memchr(hex_digits, escaped[i + 2], 16) : NULL;
            if (!low)
                return -1;
            byte = (char)((high - hex_digits) << 4 | (low - hex_digits));
            i += 2;
        }
        if (!byte || buffer_add_char(out, byte) < 0)
            return -1;
    }
    return out->failed ? -1 : 0;
}

enum {
    LONGEST = sizeof((struct suggestion *)0)->word - 1
};

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits that turn one into the other. Swapping two neighbours is one edit; case is free. */
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned char cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            int best = (int)(i + j);
            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_length][b_length];
}

void suggest_offer(struct suggestion *suggestion, const char *candidate)
{
    size_t typed_length = strnlen(suggestion->typed, LONGEST + 1);
    size_t length = strnlen(candidate, LONGEST + 1);
    if (typed_length > LONGEST || length > LONGEST)
        return;
    size_t edits = distance(suggestion->typed, typed_length, candidate, length);
    bool near = edits <= MIN(3, MAX(typed_length, length) / 3) ||
                (typed_length > 3 && strncmp(suggestion->typed, candidate, typed_length) == 0);
    if (!near || (*suggestion->word && edits >= suggestion->distance))
        return;
    suggestion->distance = edits;
    memcpy(suggestion->word, candidate, length + 1);
    snprintf(suggestion->hint, sizeof suggestion->hint, "; did you mean %s?", suggestion->word);
}
