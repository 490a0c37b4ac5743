/* What rankenv knows of one launcher. Each has a file or a folder here, and a row in registry.c.
 * Any of the functions and lists may be NULL. None of them prints or exits, but for sbatch's
 * `rewrite_argv`, which stays behind to hear of the job. */
#pragma once

#include <limits.h>

#include "client/inject/inject.h"
#include "client/launchers/command_line.h"

/* What hooks point to. */
struct hook {
    const char *ticket;
    /* The ticket as a launcher is to pass it to the hook, which reads it with hook_read_word. */
    char word[TICKET_TEXT_SIZE + 2];
    char helpers[PATH_MAX]; /* the folder */
    char helper[PATH_MAX];  /* rankenv-exec in it */

    /* Only in `rewrite_argv`: */
    const char *launcher_path; /* the file that is about to run */
    const char *launcher_name; /* which of `programs` that is */
    bool starts_daemons;       /* it was called by an MPI's launcher, to start that one's daemons */
};

/* An exec that the shim has sent to rankenv-exec. */
struct exec_call {
    const char *caller;       /* the name of the program that made it */
    char *const *callers_own; /* its watched variables: NAME if passed on, else NAME=VALUE */
    struct argv *command;
    bool in_process; /* no exec: our parent has set a launcher's `in_process` variable in itself */
};

enum exec_verdict {
    EXEC_REFUSED = -1,
    EXEC_NOT_MINE,
    EXEC_RANK,
    EXEC_RANK_IF_ABLE, /* or else, where the map can't be applied, no rank at all */
    EXEC_JOB,          /* the script of a job that was queued with maps */
    EXEC_DAEMON,       /* on the way to this launcher's ranks; `command` may have been changed */
};

/* For a launcher that has no hook of its own: how its exec of a rank is told from any other. */
struct exec_rule {
    /* The shim watches these. It asks `judge` about an exec in which one of them has a value that
     * the last hook didn't see. */
    const char *const *variables;
    /* Then the program need not exist, for it may be in the map's PATH alone. */
    bool certain;
    /* A process that sets this one in itself may be becoming a rank, with no exec. */
    const char *in_process;
    enum exec_verdict (*judge)(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error);
};

struct launcher {
    const char *name;
    const char *const *aliases;  /* other names that its ranks may find in RANKENV_LAUNCHER */
    const char *const *programs; /* what users call it by; each goes through `rewrite_argv` */
    const char *const *parents; /* the processes that start its ranks, by the kernel's short name */
    /* Its daemons. A program of `programs` that is a binary, and has one of these in its folder or
     * is one, is the real launcher: the srun and ssh that it calls start no ranks. */
    const char *const *daemons;
    const char *const *own_variables; /* what it tells a rank, beyond what --clean always keeps */
    const char *const *in_path; /* programs that may be set-id or static, and then need a wrapper */
    bool searches_cwd;          /* it finds a rank's program in the working directory too */
    bool by_variables; /* its ranks can't be told by their parents, but `exec.variables` are its own
                        */
    struct exec_rule exec;

    /* On the head: sets the variables that make it call us, keeping the user's own in force. */
    void (*arm)(struct env *env, const struct hook *hook);
    /* Leaves them as they were before. */
    void (*disarm)(struct env *env);
    /* As it starts, with the hooks armed: changes whatever would bypass them. */
    int (*rewrite_argv)(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error);
    /* On the head: the command that ends a launch in which a rank has failed. */
    int (*cancel)(const char *launch, struct argv *command, struct error *error);

    /* In a rank that it has just started: fills in the facts and the launch's id. */
    int (*identify)(const struct env *env, struct injection *injection, struct error *error);
    /* In a rank: folders that it searches for the program ahead of PATH, or NULL. */
    const char *(*search_first)(const struct env *env);
    /* In a rank that must not start: sees to it that its peers don't wait for it. */
    void (*abort)(const struct env *env);
};

/* Ended by NULL. */
extern const struct launcher *const launchers[];
/* Whether this is its name or an alias. Two launchers may share an alias. */
bool launcher_goes_by(const struct launcher *launcher, const char *name);
/* The first that goes by the name, or NULL. */
const struct launcher *launcher_named(const char *name);
/* Whether the program at `path` is the launcher itself, by its `daemons`. */
bool launcher_is_at(const struct launcher *launcher, const char *path);

/* Runs the launcher's `cancel` command, if it has one, after a delay and apart from this process.
 * Of those who ask on one node meanwhile, one does. `launcher` may be NULL. */
int launcher_cancel(const struct launcher *launcher, const char *launch, const struct env *env,
                    int64_t delay_ms, struct error *error);

/* For a command that would queue a job, which can't keep its map. Returns -1. */
int launcher_refuse_queueing(const char *command, struct error *error);

/* The variable as a fact: FACT_UNKNOWN unless it holds a number. */
int32_t launcher_fact(const struct env *env, const char *name);
/* The app that holds this rank, from a list of their sizes, which may be NULL. */
int32_t launcher_app_of(const char *sizes, int32_t rank);

/* Appends "-SIZE" for each app of the command line, as far as `size_of` knows them; it returns -1
 * where it doesn't. A last app of unknown size takes all the ranks that are left. */
void launcher_note_apps(const struct argv *command, command_syntax *syntax,
                        int64_t (*size_of)(char *const *option), struct buffer *note);
/* The sum of a list of sizes, if it is whole. */
int32_t launcher_size_of(const char *sizes);
/* Takes the app from APP_SIZES_VARIABLE, if that adds up to this launch. */
void launcher_take_app(const struct env *env, struct facts *facts);
/* For a launcher whose launches have one app. */
void launcher_only_app(struct injection *injection);
/* The facts that the last hook left in the environment, if one has run. */
bool launcher_recall(const struct env *env, struct injection *injection);
/* Whether the variable is set, and not as the last hook saw it. */
bool launcher_is_new(const struct env *env, const char *name);
/* EXEC_RANK if one of the launcher's `exec.variables` is new, and it can identify a rank. */
enum exec_verdict launcher_judge_by_variables(const struct launcher *launcher,
                                              const struct env *env);
/* Makes the launch's id from these variables, which may be unset, and from `seed`. */
void launcher_name_launch(const struct env *env, const char *const *names, uint64_t seed,
                          struct injection *injection);
/* Starts the facts afresh with these two, which the launcher must give. */
int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct injection *injection, struct error *error);
