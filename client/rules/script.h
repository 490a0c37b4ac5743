/* Sources a script in bash, through source.bash, and learns what it has done. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

struct script_effect {
    struct env *before;
    struct env *after;
    struct env *unloaded; /* after, less its modules and conda environment, if has_unloaded */
    bool has_unloaded;
    /* The last value that it gave each name, or SCRIPT_AS_IT_IS where it only exported that. */
    struct env *assigned;
    struct env *unset; /* the names that it has unset at some time */
};

#define SCRIPT_AS_IT_IS "\1"

/* The script's output goes to our stderr. Release the effect after a failure too. */
int script_run(const char *path, const struct env *env, struct script_effect *effect,
               struct error *error);
void script_release(struct script_effect *effect);
