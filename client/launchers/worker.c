/* Any program that starts workers by itself, and tells each its place as PyTorch expects it, in
 * LOCAL_RANK or RANK: DeepSpeed's per-node launcher, Lightning, a loop in a script.
 *
 * Ranks set the same variables to describe themselves, so an exec starts a worker only if they say
 * something else than the facts of the rank that makes it. Nobody says how many workers are to
 * come, so the launch has no size, and its ranks can't meet to agree on facts. */
#include <string.h>
#include <unistd.h>

#include "client/launchers/launcher.h"
#include "proto/base/process.h"
#include "proto/base/table.h"
#include "proto/base/text.h"

extern const struct launcher launcher_worker;

static int32_t first_fact(const struct env *env, const char *name, const char *otherwise)
{
    return launcher_fact(env, env_get(env, name) ? name : otherwise);
}

/* A RANK that is only inherited is the parent's, where the local rank has changed. */
static int32_t told_rank(const struct env *env)
{
    bool stale = launcher_is_new(env, "LOCAL_RANK") && !launcher_is_new(env, "RANK");
    return stale ? FACT_UNKNOWN : launcher_fact(env, "RANK");
}

/* Lightning gives no RANK: it numbers the same number of workers on each node in turn. */
static void count_as_lightning(const struct env *env, struct facts *facts)
{
    if (facts->local_rank < 0)
        return;
    if (facts->node_rank == 0) {
        facts->rank = facts->local_rank;
        return;
    }
    int32_t nodes = launcher_fact(env, "RANKENV_SIZE");
    if (facts->node_rank > 0 && facts->node_rank == launcher_fact(env, "RANKENV_RANK") &&
        nodes > 0 && facts->size > 0 && facts->size % nodes == 0)
        facts->rank = facts->node_rank * (facts->size / nodes) + facts->local_rank;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    static const char *const of_launch[] = {LAUNCH_VARIABLE, "MASTER_PORT", "WORLD_SIZE", NULL};
    char host[HOST_SIZE];
    struct process parent = {0};
    struct facts *facts = &take->facts;
    *facts = FACTS_NONE;
    facts->launcher = "worker";
    facts->own_variables = launcher_worker.own_variables;
    facts->rank = told_rank(env);
    facts->size = launcher_fact(env, "WORLD_SIZE");
    facts->local_rank = launcher_fact(env, "LOCAL_RANK");
    facts->local_size = first_fact(env, "LOCAL_SIZE", "LOCAL_WORLD_SIZE");
    facts->node_rank = first_fact(env, "CROSS_RANK", "NODE_RANK");
    facts->nodes = launcher_fact(env, "CROSS_SIZE");
    facts->root_host = env_get(env, "MASTER_ADDR");
    facts->port = launcher_fact(env, "MASTER_PORT");
    facts->app = 0;
    if (facts->rank < 0)
        count_as_lightning(env, facts);
    /* What is left of an enclosing launch may not fit. */
    if (facts->size <= facts->rank || facts->size <= facts->local_rank)
        facts->size = FACT_UNKNOWN;
    if (facts->local_size <= facts->local_rank)
        facts->local_size = FACT_UNKNOWN;
    if (facts->rank < 0 && facts->local_rank < 0)
        return error_set(error, "there is neither RANK nor LOCAL_RANK; is this process a worker?");
    take->partial = true;
    local_host(host);
    process_read(getppid(), &parent);
    launcher_name_launch(env, of_launch,
                         (table_hash(host) * 31 + (uint64_t)parent.pid) * 31 + parent.start_ticks,
                         take);
    return 0;
}

static bool is_shell(const char *caller)
{
    static const char *const shells[] = {"sh",  "bash", "dash", "zsh", "ksh",
                                         "csh", "tcsh", "fish", "env", NULL};
    return text_is_one_of(caller + (*caller == '-'), shells);
}

static bool describes_caller(const struct env *env, const struct facts *caller, bool by_shell)
{
    int32_t rank = told_rank(env);
    int32_t size = launcher_fact(env, "WORLD_SIZE");
    if (rank >= 0)
        return rank == caller->rank && (size < 0 || size == caller->size);
    /* A task that has been given one GPU of several calls itself local rank 0. */
    return launcher_fact(env, "LOCAL_RANK") == caller->local_rank ||
           (by_shell && caller->local_size > 1);
}

static enum exec_verdict judge(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error)
{
    struct take caller = {0};
    bool by_shell = is_shell(call->caller);
    bool is_rank = launcher_recall(env, &caller);
    int32_t rank = told_rank(env);
    bool has_local_rank = launcher_fact(env, "LOCAL_RANK") >= 0;
    /* Scripts use RANK for other things too, such as a node's number for torchrun. */
    bool has_rank = !by_shell && rank >= 0 && rank < launcher_fact(env, "WORLD_SIZE");
    bool is_new = launcher_is_new(env, "LOCAL_RANK")
                      ? has_local_rank
                      : (has_rank || (has_local_rank && launcher_is_new(env, "RANK"))) &&
                            (launcher_is_new(env, "RANK") || launcher_is_new(env, "WORLD_SIZE"));
    if (!is_new || (is_rank && describes_caller(env, &caller.facts, by_shell)))
        return EXEC_NOT_MINE;
    /* Lightning makes the process that starts the workers the first of them. */
    if (!is_rank && !by_shell && rank < 0 &&
        text_is_one_of("LOCAL_RANK=0", (const char *const *)call->callers_own)) {
        error_set(error,
                  "%s has made itself worker 0 of its own workers, but started without the map; "
                  "put 'rankenv exec' before it",
                  call->caller);
        return EXEC_REFUSED;
    }
    return EXEC_RANK;
}

const struct launcher launcher_worker = {
    .name = "worker",
    .own_variables =
        (const char *const[]){"RANK", "LOCAL_RANK", "NODE_RANK", "CROSS_RANK", "WORLD_SIZE",
                              "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE", "MASTER_ADDR",
                              "MASTER_PORT", "PL_*", NULL},
    .exec = {.variables = (const char *const[]){"LOCAL_RANK", "RANK", "WORLD_SIZE", NULL},
             .judge = judge},
    .identify = identify,
};
