/* The shim sends every exec that might matter. Here each launcher is asked whether the exec is one
 * of its own, and the program then starts as a rank, as a queued job, or just as it would have. */
#include "client/exec/intercept.h"

#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/slurm/queued.h"
#include "client/launchers/start.h"
#include "client/launchers/wrap.h"
#include "client/rpc/maps.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Sets *launcher to the one that claims the exec, if any does. */
static enum exec_kind classify_exec(const struct exec_call *call, const struct env *env,
                                    const struct launcher **launcher, struct error *error)
{
    struct hook hook;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return EXEC_UNRELATED;
    if (hook_init(&hook, ticket, env, error) < 0)
        return EXEC_REFUSED;
    for (const struct launcher *const *each = launchers; *each; each++) {
        if (!(*each)->exec.classify)
            continue;
        *launcher = *each;
        enum exec_kind kind = (*each)->exec.classify(call, env, &hook, error);
        if (kind != EXEC_UNRELATED)
            return kind;
    }
    return EXEC_UNRELATED;
}

/* Whether the caller got `path` by searching its own PATH for `name`. */
static bool was_searched_for(const char *path, const char *name)
{
    return !strchr(name, '/') && strcmp(text_basename(path), name) == 0;
}

static int exec_rank(const struct launcher *launcher, const char *path, char **argv,
                     struct env *env)
{
    static struct injection injection;
    struct error error;
    if (launcher->identify(env, &injection, &error) < 0)
        return start_refuse(launcher, &injection, env, &error);
    struct start start = {.launcher = launcher,
                          .ticket = env_get(env, TICKET_VARIABLE),
                          .path = was_searched_for(path, argv[0]) ? NULL : path,
                          .argv = argv};
    return start_rank(&start, &injection, env);
}

static bool can_be_rank(const struct launcher *launcher, const struct env *env)
{
    struct injection injection = {.trial = true};
    struct error error;
    bool able = launcher->identify(env, &injection, &error) == 0 &&
                inject_apply(&injection, env_get(env, TICKET_VARIABLE), NULL, env, &error);
    inject_release(&injection);
    return able;
}

/* A caller that tries each folder of PATH in turn would go on after a miss. It can't any more, so
 * the search is finished here. */
static int exec_plain_program(const char *path, char **argv, struct env *env)
{
    struct error error;
    char found[PATH_MAX];
    int status;
    if (access(path, X_OK) < 0 && was_searched_for(path, argv[0]))
        status = exec_find(argv[0], env_get(env, "PATH"), found, &error);
    else
        status = exec_find(path, ".", found, &error);
    if (status == 0)
        status = wrap_exec(found, argv, env, &error);
    log_error("%s", error.text);
    return status;
}

int intercept_exec(char **words, struct env *env)
{
    static struct argv command;
    static struct env *revealed;
    struct error error;
    const struct launcher *launcher = NULL;
    struct exec_call call = {
        .caller = words[0], .caller_variables = words + 1, .command = &command};
    words++;
    while (*words && strcmp(*words, "--") != 0)
        words++;
    if (!words[0] || !words[1] || !words[2])
        return log_error("the shim named no program; install one version of rankenv");
    const char *path = words[1];
    *words = NULL; /* ends the caller's variables */
    argv_init(&command, words + 2);
    revealed = check_oom(env_copy(env));
    hooks_reveal(revealed);

    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (ticket && !*ticket) {
        hooks_turn_off(revealed);
        return exec_plain_program(path, command.words, revealed);
    }
    enum exec_kind kind = classify_exec(&call, revealed, &launcher, &error);
    if (kind == EXEC_RANK_IF_ABLE)
        kind = can_be_rank(launcher, revealed) ? EXEC_RANK : EXEC_UNRELATED;
    if (command.failed)
        return log_error("out of memory");
    if (kind == EXEC_REFUSED)
        return log_error("%s", error.text);
    if (kind == EXEC_JOB) {
        if (queued_resume(revealed, getpid(), &error) < 0)
            return log_error("%s", error.text);
        return exec_plain_program(path, command.words, revealed);
    }
    if (kind == EXEC_RANK)
        return exec_rank(launcher, path, command.words, revealed);
    /* This keeps the shim from sending us what this program starts, for the same values. */
    if (kind == EXEC_UNRELATED)
        hooks_mark_seen(env);
    return exec_plain_program(path, command.words, env);
}

/* Returns the first variable that differs, other than our own, or NULL. */
static const char *first_difference(const struct env *has, const struct env *wanted)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(has, wanted, &cursor, &change);)
        if (!text_after(change.name, "RANKENV_"))
            return change.name;
    return NULL;
}

/* A worker that has started with no exec, and the environment that it has inherited. */
struct inheriting_worker {
    struct injection injection;
    const struct env *env;
};

/* Fails if the map would give the rank in the worker's facts another environment. */
static int check_inherited_environment(struct inheriting_worker *worker, struct error *error)
{
    const struct facts *facts = &worker->injection.facts;
    const struct env *wanted = inject_apply_again(&worker->injection, worker->env, error);
    if (!wanted)
        return -1;
    const char *name = first_difference(worker->env, wanted);
    if (!name)
        return 0;
    error_set(error, "%s starts its workers with no exec, so rank %d can't be given its own %s",
              facts->launcher, facts->rank, name);
    if (env_get(worker->env, LAUNCH_VARIABLE))
        return error_set_hint(error, "give it a script to run, without --run_path");
    return error_set_hint(error, "put 'rankenv exec' before the program that starts them");
}

/* Each worker checks all the ranks of its node, so that none runs if one would be wrong. */
static int check_local_ranks(void *arg, struct env *wanted, struct error *error)
{
    struct inheriting_worker *worker = arg;
    struct facts *facts = &worker->injection.facts;
    struct facts own = *facts;
    int result = 0;
    for (int32_t local_rank = 0; local_rank < own.local_size; local_rank++) {
        facts->local_rank = local_rank;
        facts->rank = own.rank - own.local_rank + local_rank;
        result = check_inherited_environment(worker, error);
        if (result < 0)
            break;
    }
    *facts = own;
    return result;
}

int intercept_in_process(struct env *env)
{
    static struct inheriting_worker worker;
    static struct argv no_command;
    struct error error;
    const struct launcher *launcher = NULL;
    hooks_reveal(env);
    struct exec_call call = {.caller = "",
                             .caller_variables = (char *[]){NULL},
                             .command = &no_command,
                             .in_process = true};
    enum exec_kind kind = classify_exec(&call, env, &launcher, &error);
    if (kind == EXEC_REFUSED)
        return log_error("%s", error.text);
    if (kind != EXEC_RANK || !launcher->exec.in_process)
        return 0;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    worker.env = env;
    int result = launcher->identify(env, &worker.injection, &error);
    hooks_disarm(env);
    if (result == 0)
        result =
            start_in_process(ticket, &worker.injection, env, check_local_ranks, &worker, &error);
    if (result < 0)
        return start_refuse(launcher, &worker.injection, env, &error);
    return 0;
}
