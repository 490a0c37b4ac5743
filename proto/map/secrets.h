/* Which variables' values must not be shown. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"

/* Whether the name is one that people give to a token, key or password, or the value holds a URL
 * with a password. `value` may be NULL. It is a guess, fit only to decide what is shown or kept. */
bool looks_like_secret(const char *name, const char *value);

/* The greater one counts. */
enum secrecy {
    SECRECY_NONE,
    SECRECY_GUESSED,
    SECRECY_DECLARED, /* by a secret rule */
};

/* A zeroed set is empty. */
struct secrets {
    struct globs declared;
    struct globs guessed;
};

/* Adds the map's secret globs, and then the variables that its templates build from a secret. For
 * maps that apply together, call it on each, outermost first, and then once more. */
void secrets_collect(struct secrets *secrets, const struct map *map);
/* `value` may be NULL. If memory ran out, everything counts as declared. */
enum secrecy secrets_judge(struct secrets *secrets, const char *name, const char *value);
void secrets_release(struct secrets *secrets);
