/* Lists of ranks, or of other small numbers, as people write them: "0-3,8,12-". */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    RANK_LIST_OPEN_END = INT32_MAX
};

struct rank_range {
    int32_t first;
    int32_t last; /* RANK_LIST_OPEN_END for "12-" */
};

/* Returns 0 if the list is well formed and not empty, or else -1. */
int rank_list_check(const char *list, struct error *error);
/* Reads the next range of a checked list and moves *list past it. Returns false at the end. */
bool rank_list_next(const char **list, struct rank_range *range);
bool rank_list_contains(const char *list, int32_t rank);

/* Sorts `ranks` in place, and appends them as a list in which repeats count once. Returns -1 if the
 * buffer has failed. */
int rank_list_fold(uint32_t *ranks, size_t count, struct buffer *out);
/* Orders two uint32_t, for qsort and bsearch. */
int rank_list_compare(const void *a, const void *b);
