#include "proto/hosts/hosts.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/hosts/name.h"
#include "proto/util/array.h"
#include "proto/util/table.h"

/* The list itself. */

bool hosts_name_is_valid(const char *name)
{
    size_t length = host_name_span(name);
    return length > 0 && length <= HOSTS_MAX_NAME_LENGTH && !name[length] && *name != '-';
}

void hosts_release(struct hosts *hosts)
{
    free(hosts->items);
    arena_release(&hosts->names);
    *hosts = (struct hosts){0};
}

int hosts_add(struct hosts *hosts, const char *name, uint32_t slots, struct error *error)
{
    if (!hosts_name_is_valid(name))
        return error_set(error, "'%.80s' is not a host name", name);
    if (hosts->count == HOSTS_MAX)
        return error_set(error, HOSTS_TOO_MANY);
    const char *copy = arena_strdup(&hosts->names, name);
    struct host *items =
        copy ? array_with_room(hosts->items, hosts->count, &hosts->allocated, sizeof *items) : NULL;
    if (!items)
        return error_no_memory(error);
    hosts->items = items;
    hosts->items[hosts->count++] = (struct host){.name = copy, .slots = slots};
    return 0;
}

static int add_host(struct host *host, const struct host *again, struct error *error)
{
    uint64_t sum = (uint64_t)(host->slots ? host->slots : 1) + (again->slots ? again->slots : 1);
    if (host->ssh_port && again->ssh_port && host->ssh_port != again->ssh_port)
        return error_set(error, "%s is listed with two ports; give each a name in ~/.ssh/config",
                         host->name);
    if (again->ssh_port)
        host->ssh_port = again->ssh_port;
    host->spare_slots += again->spare_slots;
    if (sum + host->spare_slots > HOSTS_MAX_SLOTS)
        return error_set(error, "%s is over the limit of 16,777,216 slots", host->name);
    host->slots = (uint32_t)sum;
    return 0;
}

/* `seen` holds positions in the list, from 1. For a million hosts a struct table would take twice
 * as much memory as the list itself. */
static uint32_t *find_seen(const struct hosts *hosts, uint32_t *seen, size_t size, const char *name)
{
    size_t i = table_hash(name) % size;
    while (seen[i] && strcmp(hosts->items[seen[i] - 1].name, name) != 0)
        i = (i + 1) % size;
    return &seen[i];
}

int hosts_merge(struct hosts *hosts, struct error *error)
{
    size_t size = hosts->count * 2 + 1;
    uint32_t *seen = calloc(size, sizeof *seen);
    if (!seen)
        return error_no_memory(error);
    uint32_t kept = 0;
    int result = 0;
    for (size_t i = 0; i < hosts->count && result == 0; i++) {
        struct host host = hosts->items[i];
        uint32_t *first = find_seen(hosts, seen, size, host.name);
        if (*first) {
            result = add_host(&hosts->items[*first - 1], &host, error);
        } else {
            hosts->items[kept++] = host;
            *first = kept;
        }
    }
    hosts->count = kept;
    free(seen);
    return result;
}

/* Host expressions such as "r[1-2]n[01-04,7]:4,login". One pass checks and counts, so a list that
 * is too long costs no memory; expanding and matching then walk text that is known to be good.
 * As in Slurm, a range is as wide as its first number. */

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

/* Folds neighbours that differ in one number into a bracket. Nothing is sorted: order is rank
 * order to a launcher. */

/* A name with a gap where its number stands. */
struct shape {
    const char *name;
    size_t prefix_length;
    const char *suffix;
};

/* The digits that `name` has in the gap, or 0 if it has another shape. */
static size_t digits_in(const struct shape *shape, const char *name)
{
    if (strncmp(name, shape->name, shape->prefix_length) != 0)
        return 0;
    name += shape->prefix_length;
    size_t length = host_digit_span(name);
    return length <= HOST_MAX_DIGITS && strcmp(name + length, shape->suffix) == 0 ? length : 0;
}

static bool find_shape(const char *name, const char *next, struct shape *shape)
{
    size_t same = 0;
    while (name[same] && name[same] == next[same])
        same++;
    while (same > 0 && host_is_digit(name[same - 1]))
        same--;
    *shape = (struct shape){name, same, name + same + host_digit_span(name + same)};
    return digits_in(shape, name) && digits_in(shape, next);
}

/* These two return the first host that they didn't write. */
static const struct host *add_range(const struct shape *shape, const struct host *host,
                                    const struct host *end, struct buffer *out)
{
    const char *first = host->name + shape->prefix_length;
    const char *last = first;
    size_t width = host_digit_span(first);
    uint64_t number = host_number(first, width);
    for (host++; host < end; host++) {
        size_t length = digits_in(shape, host->name);
        if (!length)
            break;
        const char *digits = host->name + shape->prefix_length;
        if (!host_fits_width(digits, length, width) || host_number(digits, length) != ++number)
            break;
        last = digits;
    }
    buffer_append(out, first, width);
    if (last != first) {
        buffer_add_char(out, '-');
        buffer_append(out, last, host_digit_span(last));
    }
    return host;
}

static const struct host *add_group(const struct host *host, const struct host *end,
                                    bool may_have_suffix, struct buffer *out)
{
    struct shape shape;
    if (host + 1 == end || !find_shape(host->name, host[1].name, &shape) ||
        (*shape.suffix && !may_have_suffix)) {
        buffer_add_text(out, host->name);
        return host + 1;
    }
    buffer_append(out, shape.name, shape.prefix_length);
    for (char before = '['; host < end && digits_in(&shape, host->name); before = ',') {
        buffer_add_char(out, before);
        host = add_range(&shape, host, end, out);
    }
    buffer_add_char(out, ']');
    buffer_add_text(out, shape.suffix);
    return host;
}

static int fold(const struct hosts *hosts, bool may_have_suffix, struct buffer *out)
{
    for (size_t i = 0; i < hosts->count;) {
        if (i > 0)
            buffer_add_char(out, ',');
        i = (size_t)(add_group(&hosts->items[i], hosts->items + hosts->count, may_have_suffix,
                               out) -
                     hosts->items);
    }
    return out->failed ? -1 : 0;
}

int hosts_fold(const struct hosts *hosts, struct buffer *out)
{
    return fold(hosts, true, out);
}

int hosts_fold_for_slurm(const struct hosts *hosts, struct buffer *out)
{
    return fold(hosts, false, out);
}

/* Whether a host is the one that we run on. */

static bool is_own_address(struct in_addr address)
{
    if (ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        return true;
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next)
        found = each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
                ((const struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr == address.s_addr;
    freeifaddrs(all);
    return found;
}

bool hosts_is_this_machine(const char *name)
{
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return is_own_address(address);
    char own[HOSTS_MAX_NAME_LENGTH + 1] = "";
    gethostname(own, sizeof own - 1);
    return hosts_name_is_valid(name) && (hosts_match(name, "localhost") || hosts_match(name, own));
}
