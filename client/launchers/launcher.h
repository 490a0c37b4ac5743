/* What rankenv knows of one launcher. Each has a file here and a row in table.c. Any of the
 * functions and lists may be NULL. None of them prints or exits. */
#pragma once

#include <limits.h>

#include "client/common/take.h"
#include "client/launchers/command.h"

/* What hooks point to. */
struct hook {
    const char *ticket;
    char helpers[PATH_MAX]; /* the folder */
    char helper[PATH_MAX];  /* rankenv-exec in it */
};

struct launcher {
    const char *name;
    const char *const *programs; /* what users call it by; each is passed through `wrap` */
    const char *const *parents; /* the processes that start its ranks, by the kernel's short name */
    bool in_path;               /* `programs[0]` also gets a wrapper at the front of PATH */
    bool searches_cwd;          /* it finds a rank's program in the working directory too */

    /* On the head: sets the variables that make it call us, keeping the user's own in force. */
    void (*arm)(struct env *env, const struct hook *hook);
    /* Leaves them as they were before. */
    void (*disarm)(struct env *env);
    /* As it starts, with the hooks armed: mends whatever in its command line would bypass them. */
    int (*wrap)(struct command *command, struct env *env, const struct hook *hook,
                struct error *error);
    /* On the head: the command that ends a launch in which a rank has failed. */
    void (*cancel)(const char *launch, struct command *command);

    /* In a rank that it has just started: fills in the facts and the launch's id. */
    int (*identify)(const struct env *env, struct take *take, struct error *error);
    /* In a rank that must not start: sees to it that its peers don't wait for it. */
    void (*abort)(const struct env *env);
};

/* Ended by NULL. */
extern const struct launcher *const launchers[];
const struct launcher *launcher_named(const char *name);

/* Runs the launcher's `cancel` command, if it has one, after a delay and apart from this process.
 * Of those who ask on one node meanwhile, one does. `launcher` may be NULL. */
int launcher_cancel(const struct launcher *launcher, const char *launch, const struct env *env,
                    int64_t delay_ms, struct error *error);

/* The variable as a fact: FACT_UNKNOWN unless it holds a number. */
int32_t launcher_fact(const struct env *env, const char *name);
/* The app that holds this rank, from a list of their sizes, which may be NULL. */
int32_t launcher_app_of(const char *sizes, int32_t rank);
/* Starts the facts afresh with these two, which the launcher must give. */
int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct take *take, struct error *error);
