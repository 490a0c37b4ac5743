/* Open MPI 4, whose runtime is ORTE. Its fork agent reaches every daemon with the other MCA
 * variables. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/launchers/openmpi/agent.h"
#include "client/rpc/dvm.h"
#include "client/rpc/launch_notice.h"
#include "proto/map/undo.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

#define AGENT_PARAMETER "orte_fork_agent"
#define AGENT_VARIABLE "OMPI_MCA_" AGENT_PARAMETER

extern const struct launcher launcher_orte;

static void orte_arm(struct env *env, const struct hook *hook)
{
    agent_arm(env, AGENT_VARIABLE, hook, "orte");
}

static void orte_disarm(struct env *env)
{
    agent_disarm(env, AGENT_VARIABLE);
}

static int orte_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    struct buffer own = {0};
    bool is_real = launcher_is_at(&launcher_orte, hook->launcher_path);
    dvm_announce_launcher(hook->ticket, env);
    agent_wrap_mca(command, AGENT_PARAMETER, hook, "orte");
    if (!is_real)
        return 0;
    int result = agent_read_orte_setting((const char *[]){AGENT_PARAMETER, NULL}, command, env,
                                         hook, &own, error);
    agent_arm_with(env, AGENT_VARIABLE, hook, "orte", &own);
    if (result < 0)
        return -1;
    /* A program that was started with no mpirun runs orted itself, in order to spawn. */
    if (strcmp(hook->launcher_name, "orted") == 0)
        return 0;
    /* mpirun takes this for a sign that mpirun has started it, and refuses to run. */
    const char *enclosing_job = env_get(env, "PMIX_NAMESPACE");
    if (enclosing_job && text_after(enclosing_job, "rankenv-"))
        env_unset(env, "OMPI_UNIVERSE_SIZE");
    struct command_app app = {0};
    if (command_next_app(command, agent_syntax, &app) && command_has_program(command, &app))
        launch_notice_send(hook->ticket);
    /* mpirun sends every OMPI_ variable to the ranks. */
    undo_carry(env, UNDO_BY_OPEN_MPI, NULL);
    return agent_defer_search(command, env, hook, error);
}

/* The folders of mpirun's --path. */
static const char *orte_search_first(const struct env *env)
{
    return env_get(env, "OMPI_exec_path");
}

static int orte_identify(const struct env *env, struct injection *injection, struct error *error)
{
    /* Open MPI 5 gives the same variables. */
    if (env_get(env, "PRTE_LAUNCHED") && !env_get(env, "OMPI_MCA_orte_hnp_uri"))
        return error_set(error, "this process was started by PRRTE, not by Open MPI 4");
    if (launcher_begin_facts(env, "openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                             injection, error) < 0)
        return -1;
    injection->facts.local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
    injection->facts.local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
    injection->facts.app = launcher_fact(env, "OMPI_MCA_orte_app_num");

    /* The namespace has only 16 bits that tell one mpirun from another, so a long-lived map would
     * see it repeat. */
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    const char *mpirun = env_get(env, "OMPI_MCA_orte_hnp_uri");
    if (!namespace)
        return error_set(error, "Open MPI gave no PMIX_NAMESPACE; use version 3 or later");
    snprintf(injection->launch, sizeof injection->launch, "%.200s-%08" PRIx32, namespace,
             (uint32_t)table_hash(mpirun ? mpirun : ""));
    return 0;
}

const struct launcher launcher_orte = {
    .name = "orte",
    .aliases = (const char *const[]){"openmpi", NULL},
    .programs = (const char *const[]){"mpirun", "mpiexec", "orterun", "orted", NULL},
    .parents = (const char *const[]){"orted", "orterun", "mpirun", "mpiexec", "mpirun.openmpi",
                                     "mpiexec.openmpi", NULL},
    .daemons = (const char *const[]){"orted", NULL},
    .searches_cwd = true,
    .arm = orte_arm,
    .disarm = orte_disarm,
    .rewrite_argv = orte_rewrite_argv,
    .identify = orte_identify,
    .search_first = orte_search_first,
};
