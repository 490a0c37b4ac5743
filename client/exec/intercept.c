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

static enum exec_verdict judge(const struct exec_call *call, const struct env *env,
                               const struct launcher **launcher, struct error *error)
{
    struct hook hook;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return EXEC_NOT_MINE;
    if (hook_init(&hook, ticket, env, error) < 0)
        return EXEC_REFUSED;
    for (const struct launcher *const *each = launchers; *each; each++) {
        enum exec_verdict verdict =
            (*each)->exec.judge ? (*each)->exec.judge(call, env, &hook, error) : EXEC_NOT_MINE;
        *launcher = *each;
        if (verdict != EXEC_NOT_MINE)
            return verdict;
    }
    return EXEC_NOT_MINE;
}

/* Whether the caller came by `path` along its own PATH. */
static bool was_searched_for(const char *path, const char *name)
{
    return !strchr(name, '/') && strcmp(text_basename(path), name) == 0;
}

static int become_rank(const struct launcher *launcher, const char *path, char **argv,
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

static int go_on(const char *path, char **argv, struct env *env)
{
    struct error error;
    char found[PATH_MAX];
    bool is_miss = access(path, X_OK) < 0 && was_searched_for(path, argv[0]);
    int status =
        exec_find(is_miss ? argv[0] : path, is_miss ? env_get(env, "PATH") : ".", found, &error);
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
    struct exec_call call = {.caller = words[0], .callers_own = words + 1, .command = &command};
    for (words++; *words && strcmp(*words, "--") != 0;)
        words++;
    if (!words[0] || !words[1] || !words[2])
        return log_error("the shim named no program; install one version of rankenv");
    const char *path = words[1];
    *words = NULL;
    argv_init(&command, words + 2);
    revealed = check_oom(env_copy(env));
    hooks_reveal(revealed);

    enum exec_verdict verdict = judge(&call, revealed, &launcher, &error);
    if (verdict == EXEC_RANK_IF_ABLE)
        verdict = can_be_rank(launcher, revealed) ? EXEC_RANK : EXEC_NOT_MINE;
    if (command.failed)
        return log_error("out of memory");
    if (verdict == EXEC_REFUSED)
        return log_error("%s", error.text);
    if (verdict == EXEC_JOB)
        return queued_resume(revealed, getpid(), &error) < 0 ? log_error("%s", error.text)
                                                             : go_on(path, command.words, revealed);
    if (verdict == EXEC_RANK)
        return become_rank(launcher, path, command.words, revealed);
    /* So that what this program starts isn't judged for the same values again. */
    if (verdict == EXEC_NOT_MINE)
        hooks_mark_seen(env);
    return go_on(path, command.words, env);
}

/* The first variable that the map would give this worker otherwise than it has it, or NULL. */
static const char *first_difference(const struct env *has, const struct env *wanted)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(has, wanted, &cursor, &change);)
        if (!text_after(change.name, "RANKENV_"))
            return change.name;
    return NULL;
}

/* Each worker looks at all of the node's, so that none runs if one would be wrong. */
static int check_local_ranks(struct injection *injection, const struct env *env,
                             struct error *error)
{
    struct facts own = injection->facts;
    int result = 0;
    for (int32_t local = 0; result == 0 && local < own.local_size; local++) {
        injection->facts.local_rank = local;
        injection->facts.rank = own.rank - own.local_rank + local;
        const struct env *wanted = inject_apply_again(injection, env, error);
        const char *name = wanted ? first_difference(env, wanted) : NULL;
        if (name)
            error_set(error,
                      "%s starts its workers with no exec, so rank %d can't be given its own %s; "
                      "%s",
                      own.launcher, injection->facts.rank, name,
                      env_get(env, LAUNCH_VARIABLE)
                          ? "give it a script to run, without --run_path"
                          : "put 'rankenv exec' before the program that starts them");
        result = !wanted || name ? -1 : 0;
    }
    injection->facts = own;
    return result;
}

int intercept_in_process(struct env *env)
{
    static struct injection injection;
    static struct argv none;
    struct error error;
    const struct launcher *launcher = NULL;
    hooks_reveal(env);
    struct exec_call call = {
        .caller = "", .callers_own = (char *[]){NULL}, .command = &none, .in_process = true};
    enum exec_verdict verdict = judge(&call, env, &launcher, &error);
    if (verdict == EXEC_REFUSED)
        return log_error("%s", error.text);
    if (verdict != EXEC_RANK || !launcher->exec.in_process)
        return 0;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    int result = launcher->identify(env, &injection, &error);
    hooks_disarm(env);
    if (result < 0 || !inject_apply(&injection, ticket, NULL, env, &error) ||
        check_local_ranks(&injection, env, &error) < 0 || inject_confirm(&injection, &error) < 0)
        return start_refuse(launcher, &injection, env, &error);
    return 0;
}
