/* The list itself, and host expressions such as "r[1-2]n[01-04,7]:4,login".
 *
 * One pass checks and counts an expression, so a list that is too long costs no memory. Expanding
 * and matching then walk text that is known to be good. As in Slurm, a range is as wide as its
 * first number. */
#include "proto/hosts/hosts.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/util/array.h"
#include "proto/util/table.h"

#define SEPARATORS ", \t\r\n"
#define TOO_MANY_HOSTS "over the limit of 1,048,576 hosts"

enum {
    MAX_DIGITS = 19, /* of a number in a name: as many as always fit in 64 bits */
    MAX_PATTERN_SHOWN = 60,
};

/* Names and their numbers */

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_name_char(char c)
{
    bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    return is_letter || is_digit(c) || c == '-' || c == '.' || c == '_';
}

static size_t digit_span(const char *text)
{
    size_t length = 0;
    while (is_digit(text[length]))
        length++;
    return length;
}

static size_t name_span(const char *text)
{
    size_t length = 0;
    while (is_name_char(text[length]))
        length++;
    return length;
}

static uint64_t digits_value(const char *digits, size_t length)
{
    uint64_t number = 0;
    for (size_t i = 0; i < length; i++)
        number = number * 10 + (uint64_t)(digits[i] - '0');
    return number;
}

/* Returns whether a range of this width would spell its number with these digits. */
static bool fits_width(const char *digits, size_t length, size_t width)
{
    return length == width || (length > width && *digits != '0');
}

/* Returns how many digits a range of this width spells the number with. */
static size_t spelled_length(uint64_t number, size_t width)
{
    size_t length = 1;
    for (; number >= 10; number /= 10)
        length++;
    return length > width ? length : width;
}

bool hosts_name_is_valid(const char *name)
{
    size_t length = name_span(name);
    return length > 0 && length <= HOSTS_MAX_NAME_LENGTH && !name[length] && *name != '-';
}

/* The list */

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
        return error_set(error, TOO_MANY_HOSTS);
    const char *copy = arena_strdup(&hosts->names, name);
    if (!copy)
        return error_no_memory(error);
    struct host *items =
        array_with_room(hosts->items, hosts->count, &hosts->allocated, sizeof *items);
    if (!items)
        return error_no_memory(error);
    hosts->items = items;
    hosts->items[hosts->count++] = (struct host){.name = copy, .slots = slots};
    return 0;
}

static uint64_t slots_or_one(const struct host *host)
{
    return host->slots ? host->slots : 1;
}

static int merge_repeat(struct host *host, const struct host *repeat, struct error *error)
{
    if (host->ssh_port && repeat->ssh_port && host->ssh_port != repeat->ssh_port) {
        error_set(error, "%s is listed with two ports", host->name);
        return error_set_hint(error, "give each a name in ~/.ssh/config");
    }
    if (repeat->ssh_port)
        host->ssh_port = repeat->ssh_port;
    host->spare_slots += repeat->spare_slots;
    uint64_t slots = slots_or_one(host) + slots_or_one(repeat);
    if (slots + host->spare_slots > HOSTS_MAX_SLOTS)
        return error_set(error, "%s is over the limit of 16,777,216 slots", host->name);
    host->slots = (uint32_t)slots;
    return 0;
}

/* `buckets` is a hash table of positions in the list, counted from 1, with 0 for none. For a
 * million hosts a struct table would take twice as much memory as the list itself. Returns the
 * bucket that has this name, or that is free for it. */
static uint32_t *find_bucket(const struct hosts *hosts, uint32_t *buckets, size_t bucket_count,
                             const char *name)
{
    size_t i = table_hash(name) % bucket_count;
    while (buckets[i] && strcmp(hosts->items[buckets[i] - 1].name, name) != 0)
        i = (i + 1) % bucket_count;
    return &buckets[i];
}

int hosts_merge(struct hosts *hosts, struct error *error)
{
    size_t bucket_count = hosts->count * 2 + 1;
    uint32_t *buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return error_no_memory(error);
    uint32_t kept = 0;
    int result = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        struct host host = hosts->items[i];
        uint32_t *position = find_bucket(hosts, buckets, bucket_count, host.name);
        if (!*position) {
            hosts->items[kept++] = host;
            *position = kept;
            continue;
        }
        result = merge_repeat(&hosts->items[*position - 1], &host, error);
        if (result < 0)
            break;
    }
    hosts->count = kept;
    free(buckets);
    return result;
}

/* Checking an expression */

/* "01-04" or "7" within a bracket. */
struct number_range {
    uint64_t first;
    uint64_t last;
    size_t width;
};

/* One member of an expression: a name with its brackets, and its slots. */
struct host_pattern {
    const char *start;
    uint64_t count;
    size_t longest_name;
    uint32_t slots;
};

/* Returns what follows the number, or NULL if there is none or it is too long. */
static const char *read_number(const char *text, uint64_t *number)
{
    size_t length = digit_span(text);
    if (length == 0 || length > MAX_DIGITS)
        return NULL;
    *number = digits_value(text, length);
    return text + length;
}

/* Returns what follows the range, or NULL if it is malformed. */
static const char *read_range(const char *text, struct number_range *range)
{
    const char *after = read_number(text, &range->first);
    if (!after)
        return NULL;
    range->width = (size_t)(after - text);
    range->last = range->first;
    return *after == '-' ? read_number(after + 1, &range->last) : after;
}

/* Steps through a checked bracket. *cursor starts at its "[" and ends at its "]". */
static bool next_range(const char **cursor, struct number_range *range)
{
    if (**cursor == ']')
        return false;
    const char *after = read_range(*cursor + 1, range);
    if (!after)
        return false;
    *cursor = after;
    return true;
}

static const char *after_bracket(const char *bracket)
{
    return bracket + strcspn(bracket, "]") + 1;
}

static int check_bracket(const char **cursor, struct host_pattern *pattern, struct error *error)
{
    uint64_t count = 0;
    size_t longest = 0;
    const char *text = *cursor;
    do {
        struct number_range range;
        text = read_range(text + 1, &range);
        if (text && !*text)
            return error_set(error, "a [ has no ]");
        if (!text || (*text != ',' && *text != ']'))
            return error_set(error, "brackets take numbers of up to 19 digits, as in n[1-4,7]");
        if (range.last < range.first) {
            error_set(error, "a range runs backwards");
            return error_set_hint(error, "put the lower number first");
        }
        count += range.last - range.first + 1;
        if (count > HOSTS_MAX)
            return error_set(error, TOO_MANY_HOSTS);
        size_t length = spelled_length(range.last, range.width);
        if (length > longest)
            longest = length;
    } while (*text == ',');
    *cursor = text + 1;
    pattern->longest_name += longest;
    pattern->count *= count;
    if (pattern->count > HOSTS_MAX)
        return error_set(error, TOO_MANY_HOSTS);
    return 0;
}

/* The end of the text counts too. */
static bool ends_pattern(char c)
{
    return strchr(SEPARATORS, c) != NULL;
}

static int check_slots(const char **cursor, struct host_pattern *pattern, struct error *error)
{
    uint64_t slots = 0;
    const char *after = read_number(*cursor + 1, &slots);
    if (!after || !ends_pattern(*after) || slots < 1 || slots > HOSTS_MAX_SLOTS)
        return error_set(error,
                         "what follows a colon is the number of slots, from 1 to 16,777,216");
    pattern->slots = (uint32_t)slots;
    *cursor = after;
    return 0;
}

/* Fills in the pattern that starts at *cursor, and moves the cursor past it. */
static int check_pattern(const char **cursor, struct host_pattern *pattern, struct error *error)
{
    const char *text = *cursor;
    *pattern = (struct host_pattern){.start = text, .count = 1};
    for (;;) {
        size_t length = name_span(text);
        pattern->longest_name += length;
        text += length;
        if (*text != '[')
            break;
        if (check_bracket(&text, pattern, error) < 0)
            return -1;
    }
    bool has_slots = *text == ':' && text > pattern->start;
    if (has_slots && check_slots(&text, pattern, error) < 0)
        return -1;
    *cursor = text;
    if (*text == ']')
        return error_set(error, "a ] has no [");
    if (!ends_pattern(*text) || *pattern->start == '-')
        return error_set(error,
                         "a host name has only letters, digits and -._, and doesn't start with -");
    if (pattern->longest_name > HOSTS_MAX_NAME_LENGTH)
        return error_set(error, "over the limit of 255 bytes for a host name");
    return 0;
}

/* Returns false at the end of the expression. */
static bool skip_to_pattern(const char **cursor)
{
    *cursor += strspn(*cursor, SEPARATORS);
    return **cursor != '\0';
}

static int prefix_with_pattern(const struct host_pattern *pattern, struct error *error)
{
    bool is_cut = strnlen(pattern->start, MAX_PATTERN_SHOWN + 1) > MAX_PATTERN_SHOWN;
    return error_prefix(error, "host list '%.*s%s': ", MAX_PATTERN_SHOWN, pattern->start,
                        is_cut ? "..." : "");
}

int64_t hosts_count(const char *expression, struct error *error)
{
    uint64_t count = 0;
    while (skip_to_pattern(&expression)) {
        struct host_pattern pattern;
        if (check_pattern(&expression, &pattern, error) < 0)
            return prefix_with_pattern(&pattern, error);
        count += pattern.count;
        if (count > HOSTS_MAX) {
            error_set(error, TOO_MANY_HOSTS);
            return prefix_with_pattern(&pattern, error);
        }
    }
    return (int64_t)count;
}

/* Expanding */

struct host_expansion {
    struct hosts *hosts;
    uint32_t slots;
    struct error *error;
    char name[HOSTS_MAX_NAME_LENGTH + 1];
};

/* Returns the end of the digits. */
static char *spell_number(char *out, uint64_t number, size_t width)
{
    size_t length = spelled_length(number, width);
    for (size_t i = length; i > 0; i--) {
        out[i - 1] = (char)('0' + number % 10);
        number /= 10;
    }
    return out + length;
}

/* Adds each host that begins with the name so far, which reaches to `end`, and goes on as `text`
 * says. Each bracket adds a byte or more to the name, which bounds the depth of the recursion. */
static int expand_pattern(struct host_expansion *expansion, const char *text, char *end)
{
    size_t length = name_span(text);
    end = mempcpy(end, text, length);
    text += length;
    if (*text != '[') {
        *end = '\0';
        return hosts_add(expansion->hosts, expansion->name, expansion->slots, expansion->error);
    }
    const char *rest = after_bracket(text);
    struct number_range range;
    while (next_range(&text, &range))
        for (uint64_t number = range.first; number <= range.last; number++)
            if (expand_pattern(expansion, rest, spell_number(end, number, range.width)) < 0)
                return -1;
    return 0;
}

int hosts_expand(struct hosts *hosts, const char *expression, struct error *error)
{
    if (hosts_count(expression, error) < 0)
        return -1;
    struct host_expansion expansion = {.hosts = hosts, .error = error};
    while (skip_to_pattern(&expression)) {
        struct host_pattern pattern;
        if (check_pattern(&expression, &pattern, error) < 0)
            return -1;
        expansion.slots = pattern.slots;
        if (expand_pattern(&expansion, pattern.start, expansion.name) < 0)
            return -1;
    }
    return 0;
}

/* Matching */

static bool bracket_has(const char *bracket, const char *digits, size_t length)
{
    uint64_t number = digits_value(digits, length);
    struct number_range range;
    while (next_range(&bracket, &range))
        if (number >= range.first && number <= range.last &&
            fits_width(digits, length, range.width))
            return true;
    return false;
}

/* Matches the rest of a pattern with the rest of a name. `domain` is where the name's domain
 * starts: at its first dot, or else at its end. It is NULL for an address, which has none. */
static bool match_pattern(const char *text, const char *name, const char *domain)
{
    for (; is_name_char(*text); text++, name++) {
        bool only_pattern_has_domain = name == domain && !*name && *text == '.';
        if (only_pattern_has_domain)
            return true;
        if (strncasecmp(text, name, 1) != 0)
            return false;
    }
    if (*text != '[')
        return !*name || name == domain;
    /* More digits may follow the bracket, so each number of digits is tried. */
    const char *rest = after_bracket(text);
    for (size_t length = 1; length <= MAX_DIGITS && is_digit(name[length - 1]); length++)
        if (bracket_has(text, name, length) && match_pattern(rest, name + length, domain))
            return true;
    return false;
}

bool hosts_match(const char *expression, const char *name)
{
    bool is_address = name[strspn(name, "0123456789.")] == '\0';
    const char *domain = is_address ? NULL : strchrnul(name, '.');
    while (skip_to_pattern(&expression)) {
        struct host_pattern pattern;
        struct error ignored;
        if (check_pattern(&expression, &pattern, &ignored) < 0)
            return false;
        if (match_pattern(pattern.start, name, domain))
            return true;
    }
    return false;
}

bool hosts_match_any(const char *expression, const char *names)
{
    names += strspn(names, " ");
    while (*names) {
        char name[HOSTS_MAX_NAME_LENGTH + 1];
        size_t length = strcspn(names, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        if (hosts_match(expression, name))
            return true;
        names += length;
        names += strspn(names, " ");
    }
    return false;
}

static bool is_own_address(struct in_addr address)
{
    if (ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        return true;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        const struct sockaddr_in *own = (const void *)each->ifa_addr;
        if (own && each->ifa_addr->sa_family == AF_INET)
            found = own->sin_addr.s_addr == address.s_addr;
    }
    freeifaddrs(interfaces);
    return found;
}

bool hosts_is_this_machine(const char *name)
{
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return is_own_address(address);
    if (!hosts_name_is_valid(name))
        return false;
    char hostname[HOSTS_MAX_NAME_LENGTH + 1] = "";
    gethostname(hostname, sizeof hostname - 1);
    return hosts_match(name, "localhost") || hosts_match(name, hostname);
}

/* Folding. Neighbours that differ in one number go into a bracket. Nothing is sorted, because to a
 * launcher the order of the hosts is that of the ranks. */

/* What the names in one bracket have in common: the text before and after their number. */
struct name_shape {
    const char *prefix;
    size_t prefix_length;
    const char *suffix;
};

/* Returns how many digits the name has between prefix and suffix, or 0 if it has another shape. */
static size_t count_digits_in_shape(const struct name_shape *shape, const char *name)
{
    if (strncmp(name, shape->prefix, shape->prefix_length) != 0)
        return 0;
    name += shape->prefix_length;
    size_t length = digit_span(name);
    if (length > MAX_DIGITS || strcmp(name + length, shape->suffix) != 0)
        return 0;
    return length;
}

/* Returns false if the two names differ in more than one number. */
static bool find_shape(const char *name, const char *next, struct name_shape *shape)
{
    size_t same = 0;
    while (name[same] && name[same] == next[same])
        same++;
    while (same > 0 && is_digit(name[same - 1]))
        same--;
    shape->prefix = name;
    shape->prefix_length = same;
    shape->suffix = name + same + digit_span(name + same);
    return count_digits_in_shape(shape, name) > 0 && count_digits_in_shape(shape, next) > 0;
}

/* Writes the range that starts with the host at `index`, and returns the index after it. */
static size_t write_range(const struct hosts *hosts, size_t index, const struct name_shape *shape,
                          struct buffer *out)
{
    const char *first = hosts->items[index].name + shape->prefix_length;
    const char *last = first;
    size_t width = digit_span(first);
    uint64_t number = digits_value(first, width);
    for (index++; index < hosts->count; index++) {
        size_t length = count_digits_in_shape(shape, hosts->items[index].name);
        if (length == 0)
            break;
        const char *digits = hosts->items[index].name + shape->prefix_length;
        number++;
        if (!fits_width(digits, length, width) || digits_value(digits, length) != number)
            break;
        last = digits;
    }
    buffer_append(out, first, width);
    if (last != first) {
        buffer_add_char(out, '-');
        buffer_append(out, last, digit_span(last));
    }
    return index;
}

/* Writes the pattern that starts with the host at `index`, and returns the index after it. */
static size_t write_pattern(const struct hosts *hosts, size_t index, bool may_have_suffix,
                            struct buffer *out)
{
    const char *name = hosts->items[index].name;
    struct name_shape shape;
    bool has_shape =
        index + 1 < hosts->count && find_shape(name, hosts->items[index + 1].name, &shape);
    if (!has_shape || (*shape.suffix && !may_have_suffix)) {
        buffer_add_text(out, name);
        return index + 1;
    }
    buffer_append(out, shape.prefix, shape.prefix_length);
    buffer_add_char(out, '[');
    index = write_range(hosts, index, &shape, out);
    while (index < hosts->count && count_digits_in_shape(&shape, hosts->items[index].name) > 0) {
        buffer_add_char(out, ',');
        index = write_range(hosts, index, &shape, out);
    }
    buffer_add_char(out, ']');
    buffer_add_text(out, shape.suffix);
    return index;
}

static int write_expression(const struct hosts *hosts, bool may_have_suffix, struct buffer *out)
{
    size_t index = 0;
    while (index < hosts->count) {
        if (index > 0)
            buffer_add_char(out, ',');
        index = write_pattern(hosts, index, may_have_suffix, out);
    }
    return out->failed ? -1 : 0;
}

int hosts_fold(const struct hosts *hosts, struct buffer *out)
{
    return write_expression(hosts, true, out);
}

int hosts_fold_for_slurm(const struct hosts *hosts, struct buffer *out)
{
    return write_expression(hosts, false, out);
}
