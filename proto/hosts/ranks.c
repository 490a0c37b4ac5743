#include "proto/hosts/ranks.h"

#include <stdlib.h>

#include "proto/hosts/name.h"

static bool read_rank(const char **text, int32_t *rank)
{
    size_t length = host_digit_span(*text);
    if (!length || length > 9)
        return false;
    *rank = (int32_t)host_number(*text, length);
    *text += length;
    return true;
}

bool ranks_next(const char **list, struct rank_range *range)
{
    const char *text = *list;
    if (!read_rank(&text, &range->first))
        return false;
    range->last = range->first;
    if (*text == '-') {
        text++;
        if (!read_rank(&text, &range->last))
            range->last = RANKS_OPEN_END;
    }
    if (*text && (*text != ',' || !text[1]))
        return false;
    *list = *text ? text + 1 : text;
    return true;
}

int ranks_check(const char *list, struct error *error)
{
    const char *rest = list;
    for (struct rank_range range; ranks_next(&rest, &range);)
        if (range.last < range.first)
            return error_set(error, "the range %d-%d runs backwards; put the lower number first",
                             range.first, range.last);
    if (*rest || !*list)
        return error_set(error, "'%.60s' is not a list of numbers such as 0-3,8 or 2-", list);
    return 0;
}

bool ranks_contain(const char *list, int32_t rank)
{
    for (struct rank_range range; ranks_next(&list, &range);)
        if (rank >= range.first && rank <= range.last)
            return true;
    return false;
}

int ranks_compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int ranks_fold(uint32_t *ranks, size_t count, struct buffer *out)
{
    if (count > 0)
        qsort(ranks, count, sizeof *ranks, ranks_compare);
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && ranks[last + 1] - ranks[last] <= 1)
            last++;
        buffer_format(out, "%s%u", first ? "," : "", ranks[first]);
        if (ranks[last] != ranks[first])
            buffer_format(out, "-%u", ranks[last]);
    }
    return out->failed ? -1 : 0;
}
