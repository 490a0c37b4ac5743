/* Arrays that grow by doubling. */
#pragma once

#include <stdlib.h>

/* `items`, or where they have moved to, with room for one more than `count`. NULL when memory runs
 * out, and then nothing has changed. */
static inline void *array_with_room(void *items, size_t count, size_t *allocated, size_t size)
{
    if (count < *allocated)
        return items;
    size_t more = count ? count * 2 : 128;
    items = reallocarray(items, more, size);
    if (items)
        *allocated = more;
    return items;
}
