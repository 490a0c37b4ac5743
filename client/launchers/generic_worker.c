/* Any program that starts workers by itself, and tells each its place as PyTorch expects it, in
 * LOCAL_RANK or RANK: DeepSpeed's per-node launcher, Lightning, a loop in a script.
 *
 * Ranks set the same variables to describe themselves, so an exec starts a worker only if they
 * differ from the facts of the rank that makes it. Nobody says how many workers are to come, so the
 * launch has no size, and its ranks can't meet to agree on facts.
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

static int32_t fact_with_fallback(const struct env *env, const char *name, const char *fallback)
{
    return launcher_fact(env, env_get(env, name) ? name : fallback);
}

/* If LOCAL_RANK has changed and RANK hasn't, RANK is still the parent's, and doesn't count. */
static int32_t given_rank(const struct env *env)
{
    bool stale =
        launcher_variable_is_new(env, "LOCAL_RANK") && !launcher_variable_is_new(env, "RANK");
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

/* Facts about nodes that the framework doesn't give are taken from the rank that runs it. */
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

static int worker_identify(const struct env *env, struct injection *injection, struct error *error)
{
    static const char *const launch_variables[] = {LAUNCH_VARIABLE, "MASTER_PORT", "WORLD_SIZE",
                                                   NULL};
    char host[HOST_SIZE];
    struct process parent = {0};
    struct facts *facts = &injection->facts;
    *facts = FACTS_NONE;
    facts->launcher = "worker";
    facts->own_variables = launcher_worker.own_variables;
    facts->rank = given_rank(env);
    facts->size = launcher_fact(env, "WORLD_SIZE");
    facts->local_rank = launcher_fact(env, "LOCAL_RANK");
    facts->local_size = fact_with_fallback(env, "LOCAL_SIZE", "LOCAL_WORLD_SIZE");
    facts->node_rank = fact_with_fallback(env, "CROSS_RANK", "NODE_RANK");
    facts->nodes = launcher_fact(env, "CROSS_SIZE");
    facts->root_host = env_get(env, "MASTER_ADDR");
    facts->port = launcher_fact(env, "MASTER_PORT");
    facts->app = 0;
    if (facts->rank < 0)
        count_as_lightning(env, facts);
    /* A size that is too small for this worker is left over from an enclosing launch. */
    if (facts->size <= facts->rank || facts->size <= facts->local_rank)
        facts->size = FACT_UNKNOWN;
    if (facts->local_size <= facts->local_rank)
        facts->local_size = FACT_UNKNOWN;
    if (facts->rank < 0 && facts->local_rank < 0)
        return error_set(error, "there is neither RANK nor LOCAL_RANK; is this process a worker?");
    inherit_node_facts(env, facts);
    injection->partial = true;
    injection->placement.starts_in_turn = true;
    /* The workers of one parent process make up a launch. */
    local_host(host);
    process_read(getppid(), &parent);
    uint64_t salt = (table_hash(host) * 31 + (uint64_t)parent.pid) * 31 + parent.start_ticks;
    launcher_hash_launch_id(env, launch_variables, salt, injection);
    return 0;
}

static bool is_shell(const char *caller)
{
    static const char *const shells[] = {"sh",  "bash", "dash", "zsh", "ksh",
                                         "csh", "tcsh", "fish", "env", NULL};
    if (*caller == '-')
        caller++; /* a login shell */
    return text_is_one_of(caller, shells);
}

static bool parent_is_spawned_function(void)
{
    return process_has_argument(getppid(), "--multiprocessing-fork");
}

static bool caller_has_variable(const struct exec_call *call, const char *entry)
{
    return text_is_one_of(entry, (const char *const *)call->caller_variables);
}

/* Whether the variables have changed since the last hook, to values that fit a worker. `caller` is
 * the facts of the rank that makes the exec, or NULL outside a rank. */
static bool names_new_place(const struct env *env, const struct facts *caller, bool by_shell)
{
    bool has_local_rank = launcher_fact(env, "LOCAL_RANK") >= 0;
    if (launcher_variable_is_new(env, "LOCAL_RANK"))
        return has_local_rank;
    int32_t rank = given_rank(env);
    int32_t size = launcher_fact(env, "WORLD_SIZE");
    if (rank < 0 || rank >= size)
        return false;
    /* Scripts use RANK for other things too, such as a node's number for torchrun. */
    if (by_shell && (!has_local_rank || !caller || size == caller->size))
        return false;
    return launcher_variable_is_new(env, "RANK") || launcher_variable_is_new(env, "WORLD_SIZE");
}

/* Whether the variables only repeat the facts of the rank that makes the exec. */
static bool describes_caller(const struct exec_call *call, const struct env *env,
                             const struct facts *caller)
{
    int32_t rank = given_rank(env);
    int32_t size = launcher_fact(env, "WORLD_SIZE");
    if (rank >= 0)
        return rank == caller->rank && (size < 0 || size == caller->size);
    /* Ranks that share a node use LOCAL_RANK for the number of their GPU, which may be 0 in all. */
    return launcher_fact(env, "LOCAL_RANK") == caller->local_rank ||
           (caller->local_size > 1 &&
            (is_shell(call->caller) || caller_has_variable(call, "LOCAL_RANK")));
}

/* Finds a variable that the map would set differently for the facts `wanted`, leaving aside those
 * that workers set themselves. It compares with the map's result for the rank `caller`, or with
 * `env` if that is NULL. `name` stays empty if there is none. `injection` comes with the facts of
 * a worker. */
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
    /* A deep copy, since inject_apply_again frees `has`. */
    struct env *copy = env_create(NULL);
    if (!copy)
        return error_no_memory(error);
    for (size_t cursor = 0; env_next(caller ? has : env, &cursor, &variable);)
        env_set(copy, variable.name, variable.value);
    injection->facts.rank = wanted->rank;
    injection->facts.size = wanted->size;
    injection->facts.local_rank = wanted->local_rank;
    const struct env *needs = inject_apply_again(injection, env, error);
    for (size_t cursor = 0; needs && env_next_change(copy, needs, &cursor, &variable);) {
        if (text_after(variable.name, "RANKENV_") ||
            text_is_one_of(variable.name, launcher_worker.own_variables))
            continue;
        buffer_add_text(name, variable.name);
        if (name->size)
            break;
    }
    env_destroy(copy);
    return needs ? 0 : -1;
}

/* Fails if a process that has made itself a worker, as `how` describes, should have had another
 * environment. */
static int check_without_exec(const struct env *env, const struct facts *caller,
                              const struct facts *wanted, const char *how, struct error *error)
{
    struct injection injection = {.trial = true};
    struct buffer name = {0};
    int result = -1;

    if (worker_identify(env, &injection, error) < 0)
        goto out;
    if (find_difference(&injection, caller, wanted, env, &name, error) < 0)
        goto out;
    if (name.size == 0)
        result = 0;
    else if (!caller)
        error_set(error, "%s, but started without the map's %s; put 'rankenv exec' before it", how,
                  name.data);
    else
        error_set(error,
                  "%s, too late to be given its own %s; start one rank for each worker, "
                  "or use torchrun without --run_path",
                  how, name.data);
out:
    buffer_release(&name);
    inject_release(&injection);
    return result;
}

/* torch.multiprocessing.spawn, and Lightning's ddp_spawn. Such jobs number nodes by their ranks, so
 * only rules that go by the local rank are meant for the workers. */
static enum exec_kind classify_spawned(const struct env *env, const struct facts *caller,
                                       struct error *error)
{
    if (!caller || caller->local_size != 1 || launcher_fact(env, "LOCAL_RANK") <= 0 ||
        !parent_is_spawned_function())
        return EXEC_UNRELATED;
    struct facts wanted = *caller;
    wanted.local_rank = launcher_fact(env, "LOCAL_RANK");
    const char *how = "a process of Python's multiprocessing has set LOCAL_RANK in itself";
    if (check_without_exec(env, caller, &wanted, how, error) < 0)
        return EXEC_REFUSED;
    return EXEC_UNRELATED;
}

/* Lightning makes the process that starts the workers the first of them. */
static enum exec_kind classify_first_worker(const struct exec_call *call, const struct env *env,
                                            const struct facts *caller, struct error *error)
{
    struct error how;
    struct injection worker = {0};
    error_set(&how, "%s has made itself worker 0 of its own workers", call->caller);
    if (worker_identify(env, &worker, error) < 0)
        return EXEC_REFUSED;
    if (worker.facts.rank >= 0)
        worker.facts.rank -= worker.facts.local_rank;
    worker.facts.local_rank = 0;
    if (check_without_exec(env, caller, &worker.facts, how.text, error) < 0)
        return EXEC_REFUSED;
    return EXEC_RANK;
}

static enum exec_kind worker_classify_exec(const struct exec_call *call, const struct env *env,
                                           const struct hook *hook, struct error *error)
{
    struct injection recalled = {0};
    const struct facts *caller = launcher_recall_facts(env, &recalled) ? &recalled.facts : NULL;
    bool by_shell = is_shell(call->caller);
    if (call->in_process)
        return classify_spawned(env, caller, error);
    if (!names_new_place(env, caller, by_shell) || (caller && describes_caller(call, env, caller)))
        return EXEC_UNRELATED;
    /* The caller is itself a spawned worker, and this is only a tool that it runs. */
    if (caller_has_variable(call, "LOCAL_RANK") && parent_is_spawned_function())
        return EXEC_UNRELATED;
    if (!by_shell && given_rank(env) < 0 && caller_has_variable(call, "LOCAL_RANK=0"))
        return classify_first_worker(call, env, caller, error);
    /* Batch scripts export LOCAL_RANK=$SLURM_LOCALID for themselves, and then run mkdir. */
    if (!caller && by_shell && launcher_fact(env, "LOCAL_RANK") == 0)
        return EXEC_RANK_IF_ABLE;
    return EXEC_RANK;
}

const struct launcher launcher_worker = {
    .name = "worker",
    .own_variables =
        (const char *const[]){"RANK", "LOCAL_RANK", "NODE_RANK", "CROSS_RANK", "WORLD_SIZE",
                              "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE", "MASTER_ADDR",
                              "MASTER_PORT", "PL_*", NULL},
    .exec = {.variables = (const char *const[]){"LOCAL_RANK", "RANK", "WORLD_SIZE", NULL},
             .in_process = "LOCAL_RANK",
             .classify = worker_classify_exec},
    .identify = worker_identify,
};
