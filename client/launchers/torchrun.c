/* PyTorch's torchrun, by whatever name or library it is called. The shim sees its exec of each
 * worker.
 *
 * Each node has an agent of its own, and each may well run under its own map. So a launch is one
 * agent's workers, unless the agents are themselves the ranks of one launch. The facts that ranks
 * agree on are those of torchrun's rendezvous. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

#define ERROR_FILE "TORCHELASTIC_ERROR_FILE"

extern const struct launcher launcher_torchrun;

/* Each agent has a fresh folder for logs, with attempt_N/LOCAL_RANK/error.json in it. Returns that
 * local rank, and leaves the attempt's folder in `folder`. */
static int32_t read_error_file(const struct env *env, char folder[PATH_MAX])
{
    const char *file = env_get(env, ERROR_FILE);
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
static int32_t true_local_rank(const struct env *env, const struct facts *facts, int32_t by_file)
{
    int32_t told = launcher_fact(env, "LOCAL_RANK");
    if (told != 0 || facts->local_size <= 0)
        return told;
    if (by_file >= 0 && by_file < facts->local_size)
        return by_file;
    bool is_even = facts->size == (int64_t)facts->local_size * facts->nodes &&
                   facts->rank / facts->local_size == facts->node_rank;
    return is_even ? facts->rank % facts->local_size : told;
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    static const char *const of_job[] = {LAUNCH_VARIABLE, "TORCHELASTIC_RUN_ID", "WORLD_SIZE",
                                         NULL};
    static const char *const of_agent[] = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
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
    launcher_only_app(injection);

    bool spans_nodes = facts->local_size != facts->size;
    bool agents_are_ranks = spans_nodes && env_get(env, LAUNCH_VARIABLE) &&
                            launcher_fact(env, "RANKENV_SIZE") == facts->nodes;
    injection->partial = spans_nodes && !agents_are_ranks;
    launcher_name_launch(env, agents_are_ranks ? of_job : of_agent,
                         agents_are_ranks ? 0 : table_hash(folder), injection);
    return 0;
}

/* A worker may choose an error file of its own, and is then the same rank still. */
static enum exec_verdict judge(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error)
{
    char folder[PATH_MAX];
    if (!launcher_is_new(env, "TORCHELASTIC_RUN_ID") &&
        !launcher_is_new(env, "TORCHELASTIC_RESTART_COUNT") &&
        (read_error_file(env, folder) < 0 || !strstr(folder, "/attempt_")))
        return EXEC_NOT_MINE;
    return launcher_judge_by_variables(&launcher_torchrun, env);
}

static bool runs_in_process(const struct argv *command)
{
    for (size_t i = 1; i < command->count; i++)
        if (command_is_option(command->words[i], "run_path run-path"))
            return true;
    return false;
}

/* Workers that start with no exec can only inherit a map, so an agent that has none takes it. */
static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    static struct injection injection;
    static struct env *plain;
    struct env_variable change;
    if (!runs_in_process(command) || env_get(env, LAUNCH_VARIABLE))
        return 0;
    hooks_disarm(env);
    if (!(plain = env_copy(env)))
        return error_no_memory(error);
    const struct env *wanted = inject_init_alone(&injection, error) < 0
                                   ? NULL
                                   : inject_apply(&injection, hook->ticket, NULL, plain, error);
    if (!wanted)
        return -1;
    for (size_t cursor = 0; env_next_change(plain, wanted, &cursor, &change);)
        env_set(env, change.name, change.value);
    hooks_arm(env, hook, HOOKS_HIDDEN);
    return inject_confirm(&injection, error);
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
                                                ERROR_FILE, NULL},
             .certain = true,
             /* Under --run_path a worker sets its variables itself, and this one last. */
             .in_process = ERROR_FILE,
             .judge = judge},
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};
