/* Lists such as PATH, compared by their elements. Only the first mention of an element counts,
 * since a search never gets to the second. These exit if memory runs out. */
#pragma once

#include <stdbool.h>

#include "proto/util/buffer.h"

/* Whether the variable holds a list with colons between its elements. */
bool path_list_is_one(const char *name, const char *value);
void path_list_without_repeats(const char *list, struct buffer *out);
/* Appends how `list` departs from `usual`, as in "also has /a, ahead of /b; lacks /c". Control
 * characters are escaped. */
void path_list_describe(const char *usual, const char *list, struct buffer *out);
