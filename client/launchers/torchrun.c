/* PyTorch's torchrun. The shim catches its exec of each worker.
 *
 * Each node has an agent of its own, and each may well run under its own map. So a launch is one
 * agent's workers, and the facts that ranks agree on are those of torchrun's rendezvous. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/launchers/launcher.h"
#include "proto/base/table.h"

/* Each agent has a fresh folder for logs, with ATTEMPT/LOCAL_RANK/error.json in it. */
static uint64_t hash_agent(const struct env *env)
{
    static const char *const names[] = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                                        "MASTER_PORT",         "WORLD_SIZE",
                                        "GROUP_RANK",          NULL};
    char folder[PATH_MAX];
    const char *file = env_get(env, "TORCHELASTIC_ERROR_FILE");
    snprintf(folder, sizeof folder, "%s", file ? file : "");
    for (int up = 0; up < 2 && strrchr(folder, '/'); up++)
        *strrchr(folder, '/') = '\0';
    uint64_t hash = table_hash(folder);
    for (const char *const *name = names; *name; name++)
        hash = hash * 31 + table_hash(env_get(env, *name) ? env_get(env, *name) : "");
    return hash;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    struct facts *facts = &take->facts;
    if (!env_get(env, "TORCHELASTIC_RUN_ID"))
        return error_set(error,
                         "there is no TORCHELASTIC_RUN_ID; did torchrun start this process?");
    if (launcher_begin_facts(env, "torchrun", "RANK", "WORLD_SIZE", take, error) < 0)
        return -1;
    facts->local_rank = launcher_fact(env, "LOCAL_RANK");
    facts->local_size = launcher_fact(env, "LOCAL_WORLD_SIZE");
    facts->node_rank = launcher_fact(env, "GROUP_RANK");
    facts->nodes = launcher_fact(env, "GROUP_WORLD_SIZE");
    facts->root_host = env_get(env, "MASTER_ADDR");
    facts->port = launcher_fact(env, "MASTER_PORT");
    launcher_only_app(take);
    take->partial = facts->local_size != facts->size;
    snprintf(take->launch, sizeof take->launch, "%016" PRIx64, hash_agent(env));
    return 0;
}

static const char *const programs[] = {"torchrun", NULL};

const struct launcher launcher_torchrun = {
    .name = "torchrun",
    .programs = programs,
    .parents = (const char *const[]){"torchrun", "pt_elastic", NULL},
    .mentions = (const char *const[]){"torchrun", "torch.distributed.run",
                                      "torch.distributed.launch", NULL},
    .in_path = programs,
    .by_variables = true,
    .identify = identify,
};
