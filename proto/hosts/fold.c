/* Folds neighbours that differ in one number into a bracket. Nothing is sorted: order is rank
 * order to a launcher. */
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/name.h"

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
