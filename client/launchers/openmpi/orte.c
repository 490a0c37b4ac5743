/* Open MPI 4, whose runtime is ORTE. Its fork agent reaches every daemon with the other MCA
 * variables. */
#include <inttypes.h>
#include <stdio.h>

#include "client/common/dvm.h"
#include "client/common/undo.h"
#include "client/launchers/openmpi/agent.h"
#include "proto/base/table.h"

#define PARAMETER "orte_fork_agent"
#define VARIABLE "OMPI_MCA_" PARAMETER

extern const struct launcher launcher_orte;

static void arm(struct env *env, const struct hook *hook)
{
    agent_arm(env, VARIABLE, hook, "orte");
}

static void disarm(struct env *env)
{
    agent_disarm(env, VARIABLE);
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    dvm_announce_launcher(hook->ticket, env);
    agent_wrap_mca(command, PARAMETER, hook, "orte");
    if (!launcher_is_at(&launcher_orte, hook->launcher_path))
        return 0;
    /* It sends every OMPI_ variable along. */
    undo_carry(env, UNDO_BY_OPEN_MPI, NULL);
    return agent_defer_search(command, env, hook, error);
}

/* From --path. */
static const char *search_first(const struct env *env)
{
    return env_get(env, "OMPI_exec_path");
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    if (launcher_begin_facts(env, "openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", take,
                             error) < 0)
        return -1;
    take->facts.local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
    take->facts.local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
    take->facts.app = launcher_fact(env, "OMPI_MCA_orte_app_num");

    /* The namespace has only 16 bits for each mpirun, so a long-lived map would see it repeat. */
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    const char *mpirun = env_get(env, "OMPI_MCA_orte_hnp_uri");
    if (!namespace)
        return error_set(error, "Open MPI gave no PMIX_NAMESPACE; use version 3 or later");
    snprintf(take->launch, sizeof take->launch, "%.200s-%08" PRIx32, namespace,
             (uint32_t)table_hash(mpirun ? mpirun : ""));
    return 0;
}

const struct launcher launcher_orte = {
    .name = "orte",
    .programs = (const char *const[]){"mpirun", "mpiexec", "orterun", "oshrun", "mpirun.openmpi",
                                      "mpiexec.openmpi", NULL},
    .parents = (const char *const[]){"orted", "orterun", "mpirun", "mpiexec", "mpirun.openmpi",
                                     "mpiexec.openmpi", NULL},
    .file = "orterun",
    .searches_cwd = true,
    .arm = arm,
    .disarm = disarm,
    .wrap = wrap,
    .identify = identify,
    .search_first = search_first,
};
