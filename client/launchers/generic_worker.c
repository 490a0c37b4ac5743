/* Any program that starts workers by itself, and tells each its place as PyTorch expects it, in
 * LOCAL_RANK or RANK: DeepSpeed's per-node launcher, Lightning, a loop in a script.
 *
 * Ranks set the same variables to describe themselves, so an exec starts a worker only if they say
 * something else than the facts of the rank that makes it. Nobody says how many workers are to
 * come, so the launch has no size, and its ranks can't meet to agree on facts.
 *
 * A process that becomes a worker with no exec keeps the environment that it has. It is refused
 * where the map would have given it another. */
#include <string.h>
#include <unistd.h>

#include "client/launchers/launcher.h"
#include "client/rpc/maps.h"
#include "proto/util/process.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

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

/* What the framework leaves unsaid about the job's nodes is as in the rank that runs it. */
static void inherit_node_facts(const struct env *env, struct facts *facts)
{
    if (facts->size > 0 && facts->size == facts->local_size) {
        facts->node_rank = 0;
        facts->nodes = 1;
    }
    if (facts->node_rank < 0)
        facts->node_rank = launcher_fact(env, "RANKENV_NODE_RANK");
    if (facts->nodes < 0 && facts->node_rank == launcher_fact(env, "RANKENV_NODE_RANK"))
        facts->nodes = launcher_fact(env, "RANKENV_NODES");
    if (facts->port < 0)
        facts->port = launcher_fact(env, "RANKENV_PORT");
    if (!facts->root_host) {
        facts->root_host = env_get(env, "RANKENV_ROOT_HOST");
        facts->root_addr = env_get(env, "RANKENV_ROOT_ADDR");
    }
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    static const char *const of_launch[] = {LAUNCH_VARIABLE, "MASTER_PORT", "WORLD_SIZE", NULL};
    char host[HOST_SIZE];
    struct process parent = {0};
    struct facts *facts = &injection->facts;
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
    inherit_node_facts(env, facts);
    injection->partial = true;
    local_host(host);
    process_read(getppid(), &parent);
    launcher_name_launch(env, of_launch,
                         (table_hash(host) * 31 + (uint64_t)parent.pid) * 31 + parent.start_ticks,
                         injection);
    return 0;
}

static bool is_shell(const char *caller)
{
    static const char *const shells[] = {"sh",  "bash", "dash", "zsh", "ksh",
                                         "csh", "tcsh", "fish", "env", NULL};
    return text_is_one_of(caller + (*caller == '-'), shells);
}

static bool parent_is_spawned_function(void)
{
    return process_has_argument(getppid(), "--multiprocessing-fork");
}

static bool caller_has(const struct exec_call *call, const char *entry)
{
    return text_is_one_of(entry, (const char *const *)call->callers_own);
}

/* `caller` is NULL outside a rank. */
static bool tells_new_place(const struct env *env, const struct facts *caller, bool by_shell)
{
    bool has_local_rank = launcher_fact(env, "LOCAL_RANK") >= 0;
    if (launcher_is_new(env, "LOCAL_RANK"))
        return has_local_rank;
    int32_t rank = told_rank(env);
    int32_t size = launcher_fact(env, "WORLD_SIZE");
    if (rank < 0 || rank >= size)
        return false;
    /* Scripts use RANK for other things too, such as a node's number for torchrun. */
    if (by_shell && (!has_local_rank || !caller || size == caller->size))
        return false;
    return launcher_is_new(env, "RANK") || launcher_is_new(env, "WORLD_SIZE");
}

static bool describes_caller(const struct exec_call *call, const struct env *env,
                             const struct facts *caller)
{
    int32_t rank = told_rank(env);
    int32_t size = launcher_fact(env, "WORLD_SIZE");
    if (rank >= 0)
        return rank == caller->rank && (size < 0 || size == caller->size);
    /* Ranks that share a node use LOCAL_RANK for the number of their GPU, which may be 0 in all. */
    return launcher_fact(env, "LOCAL_RANK") == caller->local_rank ||
           (caller->local_size > 1 && (is_shell(call->caller) || caller_has(call, "LOCAL_RANK")));
}

/* Finds a variable, other than those that workers set themselves, to which the map gives another
 * value with the facts `wanted` than it has given in the rank `caller`, or than `env` has if that
 * is NULL. Leaves `name` empty if there is none. `take` has the facts of a worker of that rank. */
static int find_difference(struct injection *injection, const struct facts *caller,
                           const struct facts *wanted, const struct env *env, struct buffer *name,
                           struct error *error)
{
    struct env_variable variable;
    if (caller) {
        injection->facts = *caller;
        inherit_node_facts(env, &injection->facts);
        injection->facts.cross_rank = launcher_fact(env, "RANKENV_CROSS_RANK");
        injection->facts.cross_size = launcher_fact(env, "RANKENV_CROSS_SIZE");
    }
    const struct env *has =
        inject_apply(injection, env_get(env, TICKET_VARIABLE), NULL, env, error);
    if (!has)
        return -1;
    struct env *copy = env_create(NULL);
    if (!copy)
        return error_no_memory(error);
    for (size_t cursor = 0; env_next(caller ? has : env, &cursor, &variable);)
        env_set(copy, variable.name, variable.value);
    injection->facts.rank = wanted->rank;
    injection->facts.size = wanted->size;
    injection->facts.local_rank = wanted->local_rank;
    const struct env *needs = inject_apply_again(injection, env, error);
    for (size_t cursor = 0;
         needs && !name->size && env_next_change(copy, needs, &cursor, &variable);)
        if (!text_after(variable.name, "RANKENV_") &&
            !text_is_one_of(variable.name, launcher_worker.own_variables))
            buffer_add_text(name, variable.name);
    env_destroy(copy);
    return needs ? 0 : -1;
}

/* For a process that has made itself a worker, as `how` says. */
static int check_without_exec(const struct env *env, const struct facts *caller,
                              const struct facts *wanted, const char *how, struct error *error)
{
    struct injection injection = {.trial = true};
    struct buffer name = {0};
    int result = identify(env, &injection, error);
    if (result == 0)
        result = find_difference(&injection, caller, wanted, env, &name, error);
    if (result == 0 && name.size && !caller)
        result =
            error_set(error, "%s, but started without the map's %s; put 'rankenv exec' before it",
                      how, name.data);
    else if (result == 0 && name.size)
        result = error_set(error,
                           "%s, too late to be given its own %s; start one rank for each worker, "
                           "or use torchrun without --run_path",
                           how, name.data);
    buffer_release(&name);
    inject_release(&injection);
    return result;
}

/* torch.multiprocessing.spawn, and Lightning's ddp_spawn. Such jobs number nodes by their ranks, so
 * only rules that go by the local rank are meant for the workers. */
static enum exec_verdict judge_spawned(const struct env *env, const struct facts *caller,
                                       struct error *error)
{
    if (!caller || caller->local_size != 1 || launcher_fact(env, "LOCAL_RANK") <= 0 ||
        !parent_is_spawned_function())
        return EXEC_NOT_MINE;
    struct facts wanted = *caller;
    wanted.local_rank = launcher_fact(env, "LOCAL_RANK");
    const char *how = "a process of Python's multiprocessing has set LOCAL_RANK in itself";
    return check_without_exec(env, caller, &wanted, how, error) < 0 ? EXEC_REFUSED : EXEC_NOT_MINE;
}

/* Lightning makes the process that starts the workers the first of them. */
static enum exec_verdict judge_first_worker(const struct exec_call *call, const struct env *env,
                                            const struct facts *caller, struct error *error)
{
    struct error how;
    struct injection worker = {0};
    error_set(&how, "%s has made itself worker 0 of its own workers", call->caller);
    if (identify(env, &worker, error) < 0)
        return EXEC_REFUSED;
    if (worker.facts.rank >= 0)
        worker.facts.rank -= worker.facts.local_rank;
    worker.facts.local_rank = 0;
    return check_without_exec(env, caller, &worker.facts, how.text, error) < 0 ? EXEC_REFUSED
                                                                               : EXEC_RANK;
}

static enum exec_verdict judge(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error)
{
    struct injection recalled = {0};
    const struct facts *caller = launcher_recall(env, &recalled) ? &recalled.facts : NULL;
    bool by_shell = is_shell(call->caller);
    if (call->in_process)
        return judge_spawned(env, caller, error);
    if (!tells_new_place(env, caller, by_shell) || (caller && describes_caller(call, env, caller)))
        return EXEC_NOT_MINE;
    /* That one is the worker, and this is only a tool that it runs. */
    if (caller_has(call, "LOCAL_RANK") && parent_is_spawned_function())
        return EXEC_NOT_MINE;
    if (!by_shell && told_rank(env) < 0 && caller_has(call, "LOCAL_RANK=0"))
        return judge_first_worker(call, env, caller, error);
    /* Batch scripts export LOCAL_RANK=$SLURM_LOCALID for themselves, and then run mkdir. */
    return !caller && launcher_fact(env, "LOCAL_RANK") == 0 && by_shell ? EXEC_RANK_IF_ABLE
                                                                        : EXEC_RANK;
}

const struct launcher launcher_worker = {
    .name = "worker",
    .own_variables =
        (const char *const[]){"RANK", "LOCAL_RANK", "NODE_RANK", "CROSS_RANK", "WORLD_SIZE",
                              "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE", "MASTER_ADDR",
                              "MASTER_PORT", "PL_*", NULL},
    .exec = {.variables = (const char *const[]){"LOCAL_RANK", "RANK", "WORLD_SIZE", NULL},
             .in_process = "LOCAL_RANK",
             .judge = judge},
    .identify = identify,
};
