/* PyTorch's torchrun, by whatever name or library it is called. The shim sees its exec of each
 * worker.
 *
 * Each node has an agent of its own, and each may well run under its own map. So a launch is one
 * agent's workers, unless the agents are themselves the ranks of one launch. The facts that ranks
 * agree on are those of torchrun's rendezvous. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "client/launchers/start.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

#define ERROR_FILE_VARIABLE "TORCHELASTIC_ERROR_FILE"

extern const struct launcher launcher_torchrun;

/* Each agent has a fresh folder for logs, with attempt_N/LOCAL_RANK/error.json in it. Returns that
 * local rank, and leaves the attempt's folder in `folder`. */
static int32_t read_error_file(const struct env *env, char folder[PATH_MAX])
{
    const char *file = env_get(env, ERROR_FILE_VARIABLE);
    text_copy(folder, PATH_MAX, file ? file : "");
    char *slash = strrchr(folder, '/');
    if (!slash || strcmp(slash, "/error.json") != 0)
        return FACT_UNKNOWN;
    *slash = '\0';
    int32_t local_rank = (int32_t)text_number(text_basename(folder), FACTS_MAX_RANKS);
    folder[text_basename(folder) - folder] = '\0';
    return local_rank;
}

/* Under --virtual-local-rank, LOCAL_RANK is 0 in every worker. */
static int32_t true_local_rank(const struct env *env, const struct facts *facts,
                               int32_t from_error_file)
{
    int32_t given = launcher_fact(env, "LOCAL_RANK");
    if (given != 0 || facts->local_size <= 0)
        return given;
    if (from_error_file >= 0 && from_error_file < facts->local_size)
        return from_error_file;
    bool is_even = facts->size == (int64_t)facts->local_size * facts->nodes &&
                   facts->rank / facts->local_size == facts->node_rank;
    return is_even ? facts->rank % facts->local_size : given;
}

static int torchrun_identify(const struct env *env, struct injection *injection,
                             struct error *error)
{
    static const char *const job_variables[] = {LAUNCH_VARIABLE, "TORCHELASTIC_RUN_ID",
                                                "WORLD_SIZE", NULL};
    static const char *const agent_variables[] = {
        "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
        "MASTER_PORT",         "WORLD_SIZE",
        "GROUP_RANK",          NULL};
    char folder[PATH_MAX];
    struct facts *facts = &injection->facts;
    if (!env_get(env, "TORCHELASTIC_RUN_ID"))
        return error_set(error,
                         "there is no TORCHELASTIC_RUN_ID; did torchrun start this process?");
    if (launcher_begin_facts(env, "torchrun", "RANK", "WORLD_SIZE", injection, error) < 0)
        return -1;
    facts->own_variables = launcher_torchrun.own_variables;
    facts->local_size = launcher_fact(env, "LOCAL_WORLD_SIZE");
    facts->node_rank = launcher_fact(env, "GROUP_RANK");
    facts->nodes = launcher_fact(env, "GROUP_WORLD_SIZE");
    facts->local_rank = true_local_rank(env, facts, read_error_file(env, folder));
    facts->root_host = env_get(env, "MASTER_ADDR");
    facts->port = launcher_fact(env, "MASTER_PORT");
    launcher_set_single_app(injection);

    bool spans_nodes = facts->local_size != facts->size;
    bool agents_are_ranks = spans_nodes && env_get(env, LAUNCH_VARIABLE) &&
                            launcher_fact(env, "RANKENV_SIZE") == facts->nodes;
    injection->partial = spans_nodes && !agents_are_ranks;
    if (agents_are_ranks)
        launcher_hash_launch_id(env, job_variables, 0, injection);
    else
        launcher_hash_launch_id(env, agent_variables, table_hash(folder), injection);
    return 0;
}

/* A worker may choose an error file of its own, and that doesn't make it a new rank. */
static enum exec_kind torchrun_classify_exec(const struct exec_call *call, const struct env *env,
                                             const struct hook *hook, struct error *error)
{
    char folder[PATH_MAX];
    if (!launcher_variable_is_new(env, "TORCHELASTIC_RUN_ID") &&
        !launcher_variable_is_new(env, "TORCHELASTIC_RESTART_COUNT") &&
        (read_error_file(env, folder) < 0 || !strstr(folder, "/attempt_")))
        return EXEC_UNRELATED;
    return launcher_classify_by_variables(&launcher_torchrun, env);
}

static bool runs_in_process(const struct argv *command)
{
    for (size_t i = 1; i < command->count; i++)
        if (command_is_option(command->words[i], "run_path run-path"))
            return true;
    return false;
}

/* The agent's environment as it will be passed to the exec, and as the rules found it. */
struct agent_environment {
    struct env *env;
    struct env *before;
};

static int copy_to_agent(void *arg, struct env *wanted, struct error *error)
{
    struct agent_environment *agent = arg;
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(agent->before, wanted, &cursor, &change);)
        env_set(agent->env, change.name, change.value);
    return 0;
}

/* Workers that start with no exec can only inherit a map, so the agent is given it, unless it is a
 * rank that has it already. */
static int torchrun_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                                 struct error *error)
{
    static struct injection injection;
    static struct agent_environment agent;
    if (!runs_in_process(command) || env_get(env, LAUNCH_VARIABLE))
        return 0;
    hooks_disarm(env);
    agent = (struct agent_environment){.env = env, .before = env_copy(env)};
    if (!agent.before)
        return error_no_memory(error);
    if (inject_init_alone(&injection, error) < 0)
        return -1;
    if (start_in_process(hook->ticket, &injection, agent.before, copy_to_agent, &agent, error) < 0)
        return -1;
    hooks_arm(env, hook, HOOKS_HIDDEN);
    return 0;
}

const struct launcher launcher_torchrun = {
    .name = "torchrun",
    .programs = (const char *const[]){"torchrun", NULL},
    .parents = (const char *const[]){"torchrun", "pt_elastic", NULL},
    .own_variables =
        (const char *const[]){"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME",
                              "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE",
                              "ROLE_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", NULL},
    .by_variables = true,
    .exec = {.variables = (const char *const[]){"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                                                ERROR_FILE_VARIABLE, NULL},
             .certain = true,
             /* Under --run_path a worker sets its variables itself, and this one last. */
             .in_process = ERROR_FILE_VARIABLE,
             .classify = torchrun_classify_exec},
    .rewrite_argv = torchrun_rewrite_argv,
    .identify = torchrun_identify,
};
