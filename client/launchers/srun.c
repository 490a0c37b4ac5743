/* Slurm's srun. The hook is a task prolog, client/rank/prolog.c. */
#include "client/launchers/srun.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/nesting.h"
#include "proto/base/exec.h"
#include "proto/base/text.h"

#define PROLOG_VARIABLE "SLURM_TASK_PROLOG"

static bool is_our_prolog(const char *path)
{
    return path && strcmp(text_basename(path), SRUN_PROLOG) == 0;
}

static void arm(struct env *env, const struct hook *hook)
{
    struct buffer prolog = {0};
    buffer_format(&prolog, "%s/" SRUN_PROLOG, hook->helpers);
    env_set(env, SRUN_OWN_PROLOG_VARIABLE, env_get(env, PROLOG_VARIABLE));
    env_set_buffer(env, PROLOG_VARIABLE, &prolog);
    env_set(env, SRUN_TICKET_VARIABLE, hook->ticket);
}

static void disarm(struct env *env)
{
    if (is_our_prolog(env_get(env, PROLOG_VARIABLE)))
        env_set(env, PROLOG_VARIABLE, env_get(env, SRUN_OWN_PROLOG_VARIABLE));
    env_unset(env, SRUN_OWN_PROLOG_VARIABLE);
    env_unset(env, SRUN_TICKET_VARIABLE);
    env_unset(env, SRUN_NESTED_VARIABLE);
}

/* Other launchers start their daemons with srun. Those are no ranks, and must not pass one task's
 * values on to all of theirs. */
static bool starts_daemons(const struct command *command)
{
    static const char *const daemons[] = {
        "orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy", "rankenvd", NULL};
    for (size_t i = 1; i < command->count; i++)
        if (text_is_one_of(text_basename(command->argv[i]), daemons))
            return true;
    return false;
}

/* srun looks in the working directory and then along PATH, on the head. */
static int keep_own_prolog(struct env *env, const char *prolog, struct error *error)
{
    char found[PATH_MAX];
    char folder[PATH_MAX];
    struct buffer path = {0};
    if (!*prolog || strcasecmp(prolog, "none") == 0) {
        env_unset(env, SRUN_OWN_PROLOG_VARIABLE);
        return 0;
    }
    if (*prolog == '/')
        return env_set(env, SRUN_OWN_PROLOG_VARIABLE, prolog);
    if (access(prolog, X_OK) == 0)
        text_copy(found, sizeof found, prolog);
    else if (exec_find(prolog, env_get(env, "PATH"), found, error) != 0)
        return error_set(error, "srun's task prolog: %s", error->text);
    if (*found != '/' && getcwd(folder, sizeof folder))
        buffer_format(&path, "%s/", folder);
    buffer_add_text(&path, found);
    return env_set_buffer(env, SRUN_OWN_PROLOG_VARIABLE, &path);
}

static int take_over_prolog(struct command *command, struct env *env, struct error *error)
{
    const char *own = env_get(env, SRUN_OWN_PROLOG_VARIABLE);
    for (size_t i = 1, holder; i < command->count; i++) {
        const char *value =
            command_option(command, i, "--task-prolog", strlen("--task-p"), &holder);
        if (!value || is_our_prolog(value))
            continue;
        own = value;
        command_set_option(command, holder, value, env_get(env, PROLOG_VARIABLE));
    }
    return own ? keep_own_prolog(env, own, error) : 0;
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    hooks_arm(env, hook, HOOKS_VARIABLES);
    if (starts_daemons(command)) {
        disarm(env);
        return 0;
    }
    env_set(env, SRUN_NESTED_VARIABLE, nesting_likely(command->argv + 1, NULL, env) ? "1" : "0");
    if (take_over_prolog(command, env, error) < 0)
        return -1;
    return srun_seed(command, env, hook->ticket, error);
}

static void cancel(const char *launch, struct command *command)
{
    command_add(command, "scancel");
    command_add(command, "--quiet");
    command_add(command, "--signal=KILL");
    command_add(command, "--");
    command_add(command, launch);
    if (!command->failed)
        command->argv[4][strcspn(launch, "@")] = '\0';
}

/* From a list such as "2(x3),1". */
static int32_t tasks_on_node(const char *counts, int32_t node)
{
    for (long first = 0; counts && *counts && node >= 0;) {
        char *next;
        long tasks = strtol(counts, &next, 10);
        if (next == counts || tasks < 0 || tasks > FACTS_MOST_RANKS)
            break;
        first += text_after(next, "(x") ? strtol(next + 2, &next, 10) % FACTS_MOST_RANKS : 1;
        if (node < first)
            return (int32_t)tasks;
        counts = next + strspn(next, "),");
    }
    return FACT_UNKNOWN;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    if (launcher_begin_facts(env, "srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", take, error) < 0)
        return -1;
    take->facts.local_rank = launcher_fact(env, "SLURM_LOCALID");
    take->facts.local_size = tasks_on_node(env_get(env, "SLURM_STEP_TASKS_PER_NODE"),
                                           launcher_fact(env, "SLURM_NODEID"));
    const char *job = env_get(env, "SLURM_JOB_ID");
    const char *step = env_get(env, "SLURM_STEP_ID");
    const char *restarts = env_get(env, "SLURM_RESTART_COUNT");
    if (!job || !step)
        return error_set(error, "srun gave no SLURM_JOB_ID or SLURM_STEP_ID");
    /* A requeued job numbers its steps from 0 again. */
    snprintf(take->launch, sizeof take->launch, "%.20s.%.20s%s%.20s", job, step,
             restarts ? "@" : "", restarts ? restarts : "");
    return 0;
}

const struct launcher launcher_srun = {
    .name = "srun",
    .programs = (const char *const[]){"srun", NULL},
    .parents = (const char *const[]){"slurmstepd", NULL},
    .in_path = true,
    .arm = arm,
    .disarm = disarm,
    .wrap = wrap,
    .cancel = cancel,
    .identify = identify,
};
