/* A list stays text, and is read anew for each question, so nothing is allocated. */
#include "proto/hosts/rank_list.h"

#include <stdlib.h>

enum {
    MAX_RANK_DIGITS = 9 /* as many as always fit in an int32_t */
};

/* Moves *text past the number, if there is one that isn't too long. */
static bool read_rank(const char **text, int32_t *rank)
{
    const char *digits = *text;
    int32_t number = 0;
    size_t length = 0;
    for (; digits[length] >= '0' && digits[length] <= '9'; length++) {
        if (length == MAX_RANK_DIGITS)
            return false;
        number = number * 10 + (digits[length] - '0');
    }
    if (length == 0)
        return false;
    *rank = number;
    *text += length;
    return true;
}

bool rank_list_next(const char **list, struct rank_range *range)
{
    const char *text = *list;
    if (!read_rank(&text, &range->first))
        return false;
    range->last = range->first;
    if (*text == '-') {
        text++;
        if (!read_rank(&text, &range->last))
            range->last = RANK_LIST_OPEN_END;
    }
    bool has_more = *text == ',' && text[1] != '\0';
    if (*text && !has_more)
        return false;
    *list = has_more ? text + 1 : text;
    return true;
}

int rank_list_check(const char *list, struct error *error)
{
    const char *rest = list;
    struct rank_range range;
    while (rank_list_next(&rest, &range)) {
        if (range.last < range.first) {
            error_set(error, "the range %d-%d runs backwards", range.first, range.last);
            return error_set_hint(error, "put the lower number first");
        }
    }
    if (*rest || !*list)
        return error_set(error, "'%.60s' is not a list of numbers such as 0-3,8 or 2-", list);
    return 0;
}

bool rank_list_contains(const char *list, int32_t rank)
{
    struct rank_range range;
    while (rank_list_next(&list, &range))
        if (rank >= range.first && rank <= range.last)
            return true;
    return false;
}

int rank_list_compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int rank_list_fold(uint32_t *ranks, size_t count, struct buffer *out)
{
    if (count > 0)
        qsort(ranks, count, sizeof *ranks, rank_list_compare);
    size_t first = 0;
    while (first < count) {
        size_t last = first;
        while (last + 1 < count && ranks[last + 1] - ranks[last] <= 1)
            last++;
        buffer_format(out, "%s%u", first > 0 ? "," : "", ranks[first]);
        if (ranks[last] != ranks[first])
            buffer_format(out, "-%u", ranks[last]);
        first = last + 1;
    }
    return out->failed ? -1 : 0;
}
