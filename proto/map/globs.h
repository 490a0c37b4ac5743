/* A set of globs (*, ?, [a-z], [!a], and \ before a plain character) that are matched against a
 * name all at once, so that many globs cost little more than one. A zeroed set is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    GLOB_MAX_LENGTH = 1024
};

struct globs {
    struct buffer nodes;
    struct buffer classes;
    struct buffer active;
    uint32_t generation;
};

int glob_check(const char *glob, struct error *error);
/* Whether it can only be one name, spelled as it stands. */
bool glob_is_plain(const char *glob);

/* `mark` is not 0. */
void globs_add(struct globs *globs, const char *glob, uint32_t mark);
/* Adds each glob of a list that ends with NULL, with the mark 1. */
void globs_add_all(struct globs *globs, const char *const *list);
/* The highest mark of the globs that match, or 0. */
uint32_t globs_match(struct globs *globs, const char *name);

bool globs_are_empty(const struct globs *globs);
/* Whether memory ever ran out: the answers that the set gave are then not to be used. */
bool globs_failed(const struct globs *globs);
/* Returns -1 if it had failed. */
int globs_release(struct globs *globs);
