/* Arrays that grow by doubling. The caller keeps the pointer, the count and the capacity. */
#pragma once

#include <stdlib.h>

enum {
    ARRAY_FIRST_CAPACITY = 128
};

/* Makes room for one item more than `count`, each of `size` bytes. Returns the array, which may
 * have moved and which the caller frees. Returns NULL when memory runs out, and `items` is then
 * still valid. */
static inline void *array_with_room(void *items, size_t count, size_t *allocated, size_t size)
{
    if (count < *allocated)
        return items;
    size_t capacity = count ? count * 2 : ARRAY_FIRST_CAPACITY;
    items = reallocarray(items, capacity, size);
    if (items)
        *allocated = capacity;
    return items;
}
