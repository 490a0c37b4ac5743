/* A set of globs that are matched against a name all at once, so that many globs cost little more
 * than one. A glob may have *, ?, [a-z], [!a], and \ before a plain character. They match bytes, in
 * every locale.
 *
 * A zeroed set is empty. Running out of memory sticks; see globs_failed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    GLOB_MAX_LENGTH = 1024
};

struct globs {
    struct buffer nodes;   /* of the trie */
    struct buffer classes; /* the text of every [...] */
    struct buffer active;  /* during a match, the indexes of the nodes that the name has reached */
    uint32_t generation;   /* counts the matches */
};

/* Returns -1 if a rule can't take this as its glob. */
int glob_check(const char *glob, struct error *error);
/* Whether the glob matches only one name, spelled as it stands. */
bool glob_is_plain(const char *glob);

/* Copies the glob. `mark`, which is not 0, is what globs_match returns for it. */
void globs_add(struct globs *globs, const char *glob, uint32_t mark);
/* Adds each glob of a list that ends with NULL, with the mark 1. */
void globs_add_all(struct globs *globs, const char *const *list);
/* Returns the highest mark of the globs that match, or 0. It uses scratch space in the set. */
uint32_t globs_match(struct globs *globs, const char *name);

bool globs_are_empty(const struct globs *globs);
/* Whether memory ever ran out: the answers that the set gave are then not to be used. */
bool globs_failed(const struct globs *globs);
/* Returns -1 if the set had failed. */
int globs_release(struct globs *globs);
