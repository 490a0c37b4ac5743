/* Host expressions such as "r[1-2]n[01-04,7]:4,login". One pass checks and counts, so a list that
 * is too long costs no memory; expanding and matching then walk text that is known to be good.
 * As in Slurm, a range is as wide as its first number. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/name.h"

#define SEPARATORS ", \t\r\n"

struct range {
    uint64_t first;
    uint64_t last;
    size_t width;
};

/* One member of the list: a name with its brackets, and its slots. */
struct pattern {
    const char *start;
    uint64_t count;
    size_t longest_name;
    uint32_t slots;
};

/* Returns what follows the range, or NULL. */
static const char *read_range(const char *text, struct range *range)
{
    size_t length = host_digit_span(text);
    if (!length || length > HOST_MAX_DIGITS)
        return NULL;
    range->width = length;
    range->first = range->last = host_number(text, length);
    text += length;
    if (*text != '-')
        return text;
    length = host_digit_span(++text);
    if (!length || length > HOST_MAX_DIGITS)
        return NULL;
    range->last = host_number(text, length);
    return text + length;
}

/* Steps through a checked bracket. *cursor starts at its "[" and ends at its "]". */
static bool next_range(const char **cursor, struct range *range)
{
    const char *after = **cursor == ']' ? NULL : read_range(*cursor + 1, range);
    if (after)
        *cursor = after;
    return after;
}

static size_t spelled_length(uint64_t number, size_t width)
{
    size_t length = 1;
    while (number /= 10)
        length++;
    return length > width ? length : width;
}

/* These two advance *cursor, and return what is wrong or NULL. */
static const char *check_bracket(const char **cursor, struct pattern *pattern)
{
    uint64_t count = 0;
    size_t longest = 0;
    const char *text = *cursor;
    do {
        struct range range;
        text = read_range(text + 1, &range);
        if (text && !*text)
            return "a [ has no ]";
        if (!text || (*text != ',' && *text != ']'))
            return "brackets take numbers of up to 19 digits, as in n[1-4,7]";
        if (range.last < range.first)
            return "a range runs backwards; put the lower number first";
        count += range.last - range.first + 1;
        if (count > HOSTS_MAX)
            return HOSTS_TOO_MANY;
        size_t length = spelled_length(range.last, range.width);
        longest = length > longest ? length : longest;
    } while (*text == ',');
    *cursor = text + 1;
    pattern->longest_name += longest;
    pattern->count *= count;
    return pattern->count > HOSTS_MAX ? HOSTS_TOO_MANY : NULL;
}

static const char *check_pattern(const char **cursor, struct pattern *pattern)
{
    const char *text = *cursor;
    *pattern = (struct pattern){.start = text, .count = 1};
    for (;;) {
        size_t length = host_name_span(text);
        pattern->longest_name += length;
        text += length;
        if (*text != '[')
            break;
        const char *fault = check_bracket(&text, pattern);
        if (fault)
            return fault;
    }
    if (*text == ':' && text > pattern->start) {
        size_t length = host_digit_span(++text);
        uint64_t slots = length > HOST_MAX_DIGITS ? 0 : host_number(text, length);
        text += length;
        if (!slots || slots > HOSTS_MAX_SLOTS || !strchr(SEPARATORS, *text))
            return "what follows a colon is the number of slots, from 1 to 16,777,216";
        pattern->slots = (uint32_t)slots;
    }
    *cursor = text;
    if (*text == ']')
        return "a ] has no [";
    if (!strchr(SEPARATORS, *text) || *pattern->start == '-')
        return "a host name has only letters, digits and -._, and doesn't start with -";
    if (pattern->longest_name > HOSTS_MAX_NAME_LENGTH)
        return "over the limit of 255 bytes for a host name";
    return NULL;
}

static bool at_pattern(const char **cursor)
{
    *cursor += strspn(*cursor, SEPARATORS);
    return **cursor;
}

int64_t hosts_count(const char *expression, struct error *error)
{
    uint64_t count = 0;
    for (struct pattern pattern; at_pattern(&expression);) {
        const char *fault = check_pattern(&expression, &pattern);
        count += pattern.count;
        if (!fault && count > HOSTS_MAX)
            fault = HOSTS_TOO_MANY;
        if (fault)
            return error_set(error, "host list '%.60s%s': %s", pattern.start,
                             strnlen(pattern.start, 61) > 60 ? "..." : "", fault);
    }
    return (int64_t)count;
}

struct expansion {
    struct hosts *hosts;
    uint32_t slots;
    struct error *error;
    char name[HOSTS_MAX_NAME_LENGTH + 1];
};

/* Each bracket adds a byte or more to the name, which bounds the depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static int expand(struct expansion *expansion, const char *text, char *end)
{
    size_t length = host_name_span(text);
    end = mempcpy(end, text, length);
    text += length;
    if (*text != '[') {
        *end = '\0';
        return hosts_add(expansion->hosts, expansion->name, expansion->slots, expansion->error);
    }
    const char *rest = text + strcspn(text, "]") + 1;
    for (struct range range; next_range(&text, &range);) {
        for (uint64_t number = range.first; number <= range.last; number++) {
            length = spelled_length(number, range.width);
            uint64_t left = number;
            for (size_t i = length; i-- > 0; left /= 10)
                end[i] = (char)('0' + left % 10);
            if (expand(expansion, rest, end + length) < 0)
                return -1;
        }
    }
    return 0;
}

int hosts_expand(struct hosts *hosts, const char *expression, struct error *error)
{
    if (hosts_count(expression, error) < 0)
        return -1;
    struct expansion expansion = {.hosts = hosts, .error = error};
    for (struct pattern pattern; at_pattern(&expression);) {
        check_pattern(&expression, &pattern);
        expansion.slots = pattern.slots;
        if (expand(&expansion, pattern.start, expansion.name) < 0)
            return -1;
    }
    return 0;
}

static bool bracket_has(const char *bracket, const char *digits, size_t length)
{
    uint64_t number = host_number(digits, length);
    for (struct range range; next_range(&bracket, &range);)
        if (number >= range.first && number <= range.last &&
            host_fits_width(digits, length, range.width))
            return true;
    return false;
}

/* `domain` is where the domain of the whole name starts: at a dot or at its end. It is NULL for an
 * address, which has none. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool match(const char *text, const char *name, const char *domain)
{
    for (size_t length = host_name_span(text); length > 0; length--, text++, name++) {
        if (name == domain && !*name && *text == '.')
            return true;
        if (strncasecmp(text, name, 1) != 0)
            return false;
    }
    if (*text != '[')
        return !*name || name == domain;
    const char *rest = text + strcspn(text, "]") + 1;
    for (size_t length = 1; length <= HOST_MAX_DIGITS && host_is_digit(name[length - 1]); length++)
        if (bracket_has(text, name, length) && match(rest, name + length, domain))
            return true;
    return false;
}

bool hosts_match(const char *expression, const char *name)
{
    const char *domain = name[strspn(name, "0123456789.")] ? strchrnul(name, '.') : NULL;
    for (struct pattern pattern; at_pattern(&expression);) {
        if (check_pattern(&expression, &pattern))
            return false;
        if (match(pattern.start, name, domain))
            return true;
    }
    return false;
}

bool hosts_match_any(const char *expression, const char *names)
{
    while (*(names += strspn(names, " "))) {
        char name[HOSTS_MAX_NAME_LENGTH + 1];
        size_t length = strcspn(names, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        if (hosts_match(expression, name))
            return true;
        names += length;
    }
    return false;
}
