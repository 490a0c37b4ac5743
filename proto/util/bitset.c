/* A set has only as many bytes as its highest number needs. Numbers past its end are absent. */
#include "proto/util/bitset.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>

static int grow_to(struct buffer *set, size_t size)
{
    if (size <= set->size)
        return 0;
    size_t more = size - set->size;
    void *added = buffer_extend(set, more);
    if (!added)
        return -1;
    memset(added, 0, more);
    return 0;
}

bool bitset_has(const void *bytes, size_t size, size_t number)
{
    if (number / CHAR_BIT >= size)
        return false;
    return ((const uint8_t *)bytes)[number / CHAR_BIT] & 1U << number % CHAR_BIT;
}

int bitset_add(struct buffer *set, size_t number)
{
    if (grow_to(set, number / CHAR_BIT + 1) < 0)
        return -1;
    ((uint8_t *)set->data)[number / CHAR_BIT] |= 1U << number % CHAR_BIT;
    return 0;
}

int bitset_merge(struct buffer *set, const void *bytes, size_t size)
{
    if (grow_to(set, size) < 0)
        return -1;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)set->data)[i] |= ((const uint8_t *)bytes)[i];
    return 0;
}
