/* Sources a script in bash, through source.bash, and learns what it has done. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"

struct script_effect {
    struct env *before; /* bash's environment before the script */
    struct env *after;
    struct env *unloaded; /* `after` without its modules and conda environment, if has_unloaded */
    bool has_unloaded;
    /* The last value that it gave each name, or SCRIPT_ONLY_EXPORTED. */
    struct env *assigned;
    struct env *unset;    /* the names that it has unset at some time, with empty values */
    struct env *appended; /* see script_command_note_values */
};

/* Stands in `assigned` for a variable that was exported without being given a value. */
#define SCRIPT_ONLY_EXPORTED "\1"

/* Runs the script in `env`, with its output on our stderr, and fills in the effect. Returns 0, or
 * -1 if it can't be run, fails, or reads a rank's number or a name in `per_rank`. It changes
 * `per_rank`. Release the effect either way. */
int script_run(const char *path, const struct env *env, struct env *per_rank,
               struct script_effect *effect, struct error *error);
void script_release(struct script_effect *effect);
