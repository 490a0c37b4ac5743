/* What rankenv knows of one launcher, and the helpers that the launchers' files share.
 *
 * Each launcher has a file or a folder here, and a row in registry.c. Any function or list of its
 * struct may be NULL, and lists end with NULL. Functions that return int return 0, or -1 with
 * `error` set. None prints or exits, except sbatch's `rewrite_argv`, which forks and stays behind
 * to learn the job's id. */
#pragma once

#include <limits.h>

#include "client/inject/inject.h"
#include "client/launchers/command_line.h"

/* What a launcher needs in order to call us for each rank. */
struct hook {
    const char *ticket;
    /* The ticket as a launcher is to pass it to the hook, which reads it with hook_read_word. */
    char word[TICKET_TEXT_SIZE + 2];
    char helpers[PATH_MAX]; /* the folder of our helper programs */
    char helper[PATH_MAX];  /* rankenv-exec in that folder */

    /* These are set only for `rewrite_argv`. */
    const char *launcher_path; /* the file that is about to run */
    const char *launcher_name; /* which of `programs` that is */
    bool starts_daemons;       /* an MPI launcher has called it, to start its own daemons */
};

/* An exec that the shim has sent to rankenv-exec. */
struct exec_call {
    const char *caller; /* the name of the program that made it */
    /* The caller's own watched variables: NAME if the new program gets the same value, and
     * NAME=VALUE if not. */
    char *const *caller_variables;
    struct argv *command;
    bool in_process; /* there is no exec: our parent has set an `in_process` variable in itself */
};

/* What an exec starts. */
enum exec_kind {
    EXEC_REFUSED = -1,
    EXEC_UNRELATED, /* nothing of this launcher's */
    EXEC_RANK,
    EXEC_RANK_IF_ABLE, /* a rank if the map can be applied to it, and otherwise a plain program */
    EXEC_JOB,          /* the script of a job that was queued with maps */
    EXEC_DAEMON,       /* a step on the way to the ranks; `command` may have been changed */
};

/* For a launcher that has no hook of its own: how to tell its exec of a rank from any other. */
struct exec_rule {
    /* The shim watches these. An exec goes to `classify` if one of them has a value that the last
     * hook didn't see. */
    const char *const *variables;
    /* Send such an exec even if its program isn't there, since it may be only in the map's PATH. */
    bool certain;
    /* A process that sets this variable in itself may be becoming a rank, with no exec. */
    const char *in_process;
    enum exec_kind (*classify)(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error);
};

struct launcher {
    const char *name;
    const char *const *aliases;  /* other names that its ranks may find in RANKENV_LAUNCHER */
    const char *const *programs; /* what users call it by; each goes through `rewrite_argv` */
    const char *const *parents;  /* the processes that start its ranks, by their kernel names */
    /* Its daemons. One of `programs` is the real launcher if it is a binary with one of these in
     * its folder. The srun and ssh that it calls then start daemons, and not ranks. */
    const char *const *daemons;
    const char *const *own_variables; /* what it tells a rank, beyond what --clean always keeps */
    const char *const *in_path; /* programs that may be set-id or static, and then need a wrapper */
    bool searches_cwd;          /* it looks for a rank's program in the working directory too */
    /* Detect this launcher by `exec.variables`, which no other program sets, even where a rank has
     * no recognisable parent process. */
    bool by_variables;
    struct exec_rule exec;

    /* On the head: sets the variables that make it call us, and keeps the user's own in force. */
    void (*arm)(struct env *env, const struct hook *hook);
    /* Puts those variables back as they were. */
    void (*disarm)(struct env *env);
    /* Just before it starts, with the hooks armed: changes whatever would bypass them. */
    int (*rewrite_argv)(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error);
    /* Builds the command that ends a launch in which a rank has failed. The launcher shows
     * `notice` to the user, unless it is empty. */
    int (*cancel)(const char *launch, const char *notice, struct argv *command,
                  struct error *error);

    /* In a rank that it has just started: fills in the facts and the launch's id. The facts may
     * borrow from `env`. */
    int (*identify)(const struct env *env, struct injection *injection, struct error *error);
    /* In a rank: returns the folders that it searches for the program ahead of PATH, or NULL. */
    const char *(*search_first)(const struct env *env);
    /* In a rank that must not start: keeps the other ranks from waiting for it. */
    void (*abort)(const struct env *env);
};

/* Every launcher. */
extern const struct launcher *const launchers[];
/* Returns the first launcher that goes by the name, or NULL. */
const struct launcher *launcher_named(const char *name);
/* Whether this is its name or an alias. Two launchers may share an alias. */
bool launcher_goes_by(const struct launcher *launcher, const char *name);
/* Whether the program at `path` is the real launcher, as `daemons` describes. */
bool launcher_is_at(const struct launcher *launcher, const char *path);

/* Runs the launcher's `cancel` command, if it has one, in a detached process and after a delay. Of
 * all who ask on one node meanwhile, only one runs it. `launcher` may be NULL. */
int launcher_cancel(const struct launcher *launcher, const char *launch, const char *notice,
                    const struct env *env, int64_t delay_ms, struct error *error);
/* Refuses a command that would queue a job, which can't keep its map. Returns -1. */
int launcher_refuse_queueing(const char *command, struct error *error);

/* The variable as a fact: FACT_UNKNOWN unless it holds a number. */
int32_t launcher_fact(const struct env *env, const char *name);
/* Resets the facts, and reads the rank and size from these variables, which must be set.
 * `size_name` is NULL for a launcher that gives no size. */
int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct injection *injection, struct error *error);
/* Reads the facts that the last hook left in the environment. Returns false if none has run. */
bool launcher_recall_facts(const struct env *env, struct injection *injection);
/* Makes the launch's id by hashing `salt` and these variables, which may be unset. */
void launcher_hash_launch_id(const struct env *env, const char *const *names, uint64_t salt,
                             struct injection *injection);

/* Whether the variable is set, and to another value than the last hook saw. */
bool launcher_variable_is_new(const struct env *env, const char *name);
/* EXEC_RANK if one of the launcher's `exec.variables` is new, and it can identify a rank. */
enum exec_kind launcher_classify_by_variables(const struct launcher *launcher,
                                              const struct env *env);

/* Appends "-SIZE" for each app of the command line, or nothing if the sizes can't be told.
 * `option_size` returns the size that an option gives, or -1. A last app of unknown size counts as
 * FACTS_MAX_RANKS, and so takes all the ranks that are left. */
void launcher_list_app_sizes(const struct argv *command, command_syntax *syntax,
                             int64_t (*option_size)(char *const *option), struct buffer *out);
/* For these two, `sizes` is numbers with anything else between them, or NULL. They return
 * FACT_UNKNOWN if the list doesn't say. */
int32_t launcher_app_of_rank(const char *sizes, int32_t rank);
int32_t launcher_total_size(const char *sizes);
/* Sets the app from APP_SIZES_VARIABLE, if those sizes add up to this launch's. */
void launcher_read_app_sizes(const struct env *env, struct facts *facts);
/* Sets the facts about apps, for a launcher whose launches have only one. */
void launcher_set_single_app(struct injection *injection);
