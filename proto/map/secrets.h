/* Decides which variables' values must not be shown: those that a secret rule names, those that
 * look like a secret, and those that a template builds from either. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"

/* Whether the name is one that people give to a token, key or password, or the value holds a URL
 * with a password. `value` may be NULL. It is a guess, fit only to decide what is shown or kept. */
bool secrets_guess(const char *name, const char *value);

/* Whether the value has the form of a well-known token or key, or holds an option or an assignment
 * with a secret's name. It errs more often than secrets_guess, so it decides only what is shown. */
bool secrets_guess_from_value(const char *value);

/* In rising order, so that they can be compared. */
enum secrecy {
    SECRECY_NONE,
    SECRECY_GUESSED,
    SECRECY_DECLARED, /* by a secret rule */
};

/* A zeroed set is empty. */
struct secrets {
    struct globs declared;
    struct globs guessed; /* variables that templates build from a guessed secret */
};

/* Adds the map's secret globs, and then the variables that its templates build from a secret. For
 * maps that apply together, call it on each, outermost first, and then once more. */
void secrets_collect(struct secrets *secrets, const struct map *map);
/* Returns how secret the variable is. `value` may be NULL. If memory ever ran out, everything
 * counts as declared. */
enum secrecy secrets_classify(struct secrets *secrets, const char *name, const char *value);
void secrets_release(struct secrets *secrets);
