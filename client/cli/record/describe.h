/* Puts differences into words, as a table or as JSON. `old` is the first of two records, or NULL if
 * the differences are those between the ranks of one. These exit if memory runs out. */
#pragma once

#include "client/cli/record/compare.h"

struct description_style {
    const struct record *old;
    bool colour;
    bool all; /* list every value, however many there are */
};

void describe_as_text(const struct rank_group *group, const struct differences *differences,
                      const struct description_style *style, struct buffer *out);
/* Returns a new object. */
json_t *describe_as_json(const struct difference *difference, const struct record *old);
