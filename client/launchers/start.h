/* The last steps of every hook that ends in an exec. */
#pragma once

#include "client/launchers/launcher.h"

/* Time for a launcher to pass a rank's message on, before its launch is ended. */
enum {
    START_LAST_WORDS_MS = 1000
};

struct start {
    const struct launcher *launcher; /* NULL for a process that is on its own */
    const char *ticket;              /* may be NULL */
    const struct map *own;           /* may be NULL */
    const char *path; /* the program, where its caller named it apart from argv[0]; or NULL */
    char **argv;
};

/* Applies the maps to `env` and execs the program. `take` has its facts and launch. Returns only if
 * the rank must not or can't start, with the exit status, having said why. */
int start_rank(const struct start *start, struct injection *injection, struct env *env);

/* For a hook that can't exec: appends "NAME=VALUE" or, for a removal, "NAME", each with a NUL. */
void start_list_changes(const struct env *given, const struct env *wanted, struct buffer *out);

/* Tells the user, by the map's watcher or else here, ends the launch, and returns the status. */
int start_refuse(const struct launcher *launcher, struct injection *injection,
                 const struct env *env, const struct error *reason);

/* "n3, rank 17: REASON" */
void start_explain(const struct injection *injection, const struct error *reason,
                   struct error *line);
