/* The three ways in which a hook hands a rank its environment. All are built on inject_map.
 *
 * - As an exec prefix: the hook runs in front of the rank's program, and execs it.
 * - As a list of changes: the hook prints what to set and unset, and the launcher does that.
 * - In the process: the ranks start with no exec, and can only inherit an environment.
 *
 * Each takes an injection that has its facts and launch. Rules apply to what the rank would have
 * had without rankenv, so `env` must have its hooks disarmed; only start_rank does that itself. */
#pragma once

#include "client/launchers/launcher.h"

struct start {
    const struct launcher *launcher; /* NULL for a process that is on its own */
    const char *ticket;              /* may be NULL */
    struct map *own;                 /* may be NULL */
    const char *path; /* the program, where its caller named it apart from argv[0]; or NULL */
    char **argv;
    /* As in struct inject_request. */
    bool starts_elsewhere;
    const uint64_t *limits;
};

/* Applies the maps and execs the program. Returns only if the rank must not or can't start, with
 * the exit status, having said why. */
int start_rank(const struct start *start, struct injection *injection, struct env *env);
/* The first half of that, for a hook that finds and execs the program in its own way. Returns the
 * rank's environment, which the injection owns, or NULL. */
struct env *start_prepare_exec(const struct start *start, struct injection *injection,
                               const struct env *env, struct error *error);

/* Appends the changes that turn `given` into `wanted`. Returns 0, or -1 if it can't express one. */
typedef int start_change_writer(const struct env *given, const struct env *wanted,
                                struct buffer *out, struct error *error);
/* Writes "NAME=VALUE", or "NAME" for a removal, each ended by a NUL. */
start_change_writer start_write_changes;

struct change_list {
    const struct env *given; /* what the launcher would start the rank with */
    start_change_writer *write;
    struct buffer text; /* the caller releases it */
};

/* Applies the maps, and appends the changes to the list. Returns 0, or -1. */
int start_list_changes(const struct start *start, struct injection *injection,
                       const struct env *env, struct change_list *changes, struct error *error);

/* Applies the maps, and gives the result to `deliver`, which copies or checks it and may still
 * fail. The result has no hooks armed. Returns 0, or -1. */
int start_in_process(const char *ticket, struct injection *injection, const struct env *env,
                     int (*deliver)(void *arg, struct env *wanted, struct error *error), void *arg,
                     struct error *error);

/* Reports to the publisher that the rank won't start, and puts "n3, rank 17: " before the error.
 * Returns whether the map's watcher shows it to the user; if not, that is left to the caller. */
bool start_report_failure(struct injection *injection, struct error *error);
/* Reports the failure, shows it unless a watcher does, and ends the launch. `launcher` may be NULL.
 * Returns the exit status. */
int start_refuse(const struct launcher *launcher, struct injection *injection,
                 const struct env *env, struct error *error);
/* Puts "n3, rank 17: " before the error. */
void start_name_rank(const struct injection *injection, struct error *error);
