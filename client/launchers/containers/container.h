/* Container runtimes, such as Apptainer. A runtime is no launcher: it starts one program, which is
 * the same rank as the runtime itself, or no rank at all. But it replaces the environment and the
 * file system on the way.
 *
 * So each runtime's command line is changed to mount our helpers, and to run rankenv-enter before
 * the program. That has a broker (client/rpc/broker.h) apply the maps on top of the image's
 * variables, and then turns the hooks on for the launchers inside.
 *
 * Functions that return int return 0, or -1 with `error` set. */
#pragma once

#include "client/launchers/launcher.h"

#define CONTAINER_ENTRY "rankenv-enter"

/* A runtime that is about to be started under a map. */
struct container_call {
    const char *name; /* which of `programs` it is */
    struct argv *command;
    struct env *env;           /* its own, with the hooks off */
    const struct env *outside; /* the same, as its caller had it */
    const struct hook *hook;
};

struct container_runtime {
    const char *const *programs;
    /* Leaves alone a command that starts nothing in a container. */
    int (*rewrite_argv)(const struct container_call *call, struct error *error);
};

/* Every runtime, and then NULL. */
extern const struct container_runtime *const container_runtimes[];
/* Returns the runtime that has this among its programs, or NULL. */
const struct container_runtime *container_runtime_named(const char *name);

/* Changes the command and environment of the runtime `name`. `env` has a ticket. */
int container_prepare(const char *name, struct argv *command, struct env *env, struct error *error);

/* The rest is for the runtimes' own files. */

/* Options as getopt and Go's pflag read them. */
struct container_options {
    const char *letters; /* short options, which may be joined */
    const char *names;   /* long options, with spaces between */
    bool are_flags;      /* these take no value and all others do; otherwise the reverse */
};

/* How many words the option at words[0] takes up. */
size_t container_option_words(char *const *words, const struct container_options *options);
/* Returns the index of the first word from `at` on that is no option, or the command's length. */
size_t container_skip_options(const struct argv *command, size_t at,
                              const struct container_options *options);

/* Where the helpers appear in the container. */
enum container_mount {
    CONTAINER_MOUNT_SAME_PATH, /* for a runtime that can make a mount point */
    CONTAINER_MOUNT_IN_PROC,   /* for one that can't */
};

/* Inserts "FLAG SOURCE:TARGET" at `at` for each mount, with `options` after the target. */
void container_insert_mounts(const struct container_call *call, size_t at, const char *flag,
                             const char *options, enum container_mount mount);
/* Starts a broker that stays as long as this process, and inserts "rankenv-enter BROKER" at `at`.
 */
int container_insert_entry(const struct container_call *call, size_t at, enum container_mount mount,
                           struct error *error);
