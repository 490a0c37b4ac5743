/* Sets of small numbers, such as ranks or a map's scopes, as bytes that can go into a message.
 * Number N is bit N % 8 of byte N / 8. A set that can grow is a struct buffer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/util/buffer.h"

bool bitset_has(const void *bytes, size_t size, size_t number);

/* These return 0, or -1 when memory runs out. */
int bitset_add(struct buffer *set, size_t number);
/* Adds every number of the other set. */
int bitset_merge(struct buffer *set, const void *bytes, size_t size);
