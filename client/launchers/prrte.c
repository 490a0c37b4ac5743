/* PRRTE, which is Open MPI 5's mpirun, prterun and prun. */
#include "client/common/dvm.h"
#include "client/launchers/agent.h"
#include "proto/base/text.h"

#define PARAMETER "odls_base_exec_agent"
#define VARIABLE "PRTE_MCA_" PARAMETER

static void arm(struct env *env, const struct hook *hook)
{
    agent_arm(env, VARIABLE, hook, "prrte");
}

static void disarm(struct env *env)
{
    agent_disarm(env, VARIABLE);
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    dvm_announce_launcher(hook->ticket, env);
    agent_wrap_mca(command, PARAMETER, hook, "prrte");
    return 0;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    bool open_mpi = env_get(env, "OMPI_COMM_WORLD_RANK") != NULL;
    if (launcher_begin_facts(env, open_mpi ? "openmpi" : "prrte", "PMIX_RANK",
                             open_mpi ? "OMPI_COMM_WORLD_SIZE" : NULL, take, error) < 0)
        return -1;
    if (open_mpi) {
        take->facts.local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
        take->facts.local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
        take->facts.app = launcher_app_of(env_get(env, "OMPI_APP_CTX_NUM_PROCS"), take->facts.rank);
    }
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    if (!namespace)
        return error_set(error, "PRRTE gave no PMIX_NAMESPACE");
    text_copy(take->launch, sizeof take->launch, namespace);
    return 0;
}

const struct launcher launcher_prrte = {
    .name = "prrte",
    .programs = (const char *const[]){"prterun", "prun", NULL},
    .parents = (const char *const[]){"prted", "prterun", "prte", NULL},
    .searches_cwd = true,
    .arm = arm,
    .disarm = disarm,
    .wrap = wrap,
    .identify = identify,
};
