#include "proto/util/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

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
