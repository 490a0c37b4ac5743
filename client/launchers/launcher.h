/* What rankenv knows of one launcher. Each has a file here and a row in table.c. Any of the
 * functions and lists may be NULL. None of them prints or exits. */
#pragma once

#include <limits.h>

#include "client/common/take.h"
#include "client/launchers/command.h"

/* What hooks point to. */
struct hook {
    const char *ticket;
    char helpers[PATH_MAX];    /* the folder */
    char helper[PATH_MAX];     /* rankenv-exec in it */
    const char *launcher_path; /* in `wrap`: the file that is about to run */
};

struct launcher {
    const char *name;
    const char *const *programs; /* what users call it by; each is passed through `wrap` */
    const char *const *parents; /* the processes that start its ranks, by the kernel's short name */
    const char *const *mentions;    /* the words that give it away in a script, if not `programs` */
    const char *const *in_path;     /* the programs that also get a wrapper at the front of PATH */
    const char *const *spawn_calls; /* a rank that makes one needs the shim, for what it starts */
    const char *file;  /* what its programs are links to, where other launchers share their names */
    bool searches_cwd; /* it finds a rank's program in the working directory too */
    bool by_variables; /* its ranks can't be told by their parents, but its variables are its own */

    /* On the head: sets the variables that make it call us, keeping the user's own in force. */
    void (*arm)(struct env *env, const struct hook *hook);
    /* Leaves them as they were before. */
    void (*disarm)(struct env *env);
    /* As it starts, with the hooks armed: mends whatever in its command line would bypass them. */
    int (*wrap)(struct command *command, struct env *env, const struct hook *hook,
                struct error *error);
    /* On the head: the command that ends a launch in which a rank has failed. */
    int (*cancel)(const char *launch, struct command *command, struct error *error);

    /* In a rank that it has just started: fills in the facts and the launch's id. */
    int (*identify)(const struct env *env, struct take *take, struct error *error);
    /* In a rank: folders that it searches for the program ahead of PATH, or NULL. */
    const char *(*search_first)(const struct env *env);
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
/* Whether the file at `path` is, or links to, the launcher's `file`. */
bool launcher_is_at(const struct launcher *launcher, const char *path);
/* Whether this command, which one launcher is to run, starts a daemon of another. Those are no
 * ranks, and must not pass one task's values on to all of theirs. */
bool launcher_is_daemon(char *const *words);

/* Appends "-SIZE" for each app of the command line, as far as `size_of` knows them; it returns -1
 * where it doesn't. A last app of unknown size takes all the ranks that are left. */
void launcher_note_apps(const struct command *command, command_syntax *syntax,
                        int64_t (*size_of)(char *const *option), struct buffer *note);
/* The sum of a list of sizes, if it is whole. */
int32_t launcher_size_of(const char *sizes);
/* Takes the app from APP_SIZES_VARIABLE, if that adds up to this launch. */
void launcher_take_app(const struct env *env, struct facts *facts);
/* For a launcher whose launches have one app. */
void launcher_only_app(struct take *take);
/* Starts the facts afresh with these two, which the launcher must give. */
int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct take *take, struct error *error);
