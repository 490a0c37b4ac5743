/* The rank's environment is built in stages. The first undoes what earlier hooks made of the same
 * maps, and each later one applies one map to the stage before it. */
#include "client/inject/inject.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/inject/rendezvous.h"
#include "proto/map/eval.h"
#include "proto/map/folders.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

static Wire__Launch describe_launch(const struct injection *injection)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)injection->launch;
    launch.launcher = (char *)injection->facts.launcher;
    if (injection->facts.size > 0 && injection->facts.rank >= 0 && !injection->partial)
        launch.size = (uint32_t)injection->facts.size;
    return launch;
}

int inject_init_alone(struct injection *injection, struct error *error)
{
    injection->facts = FACTS_NONE;
    injection->facts.launcher = "none";
    injection->facts.rank = injection->facts.local_rank = injection->facts.app = 0;
    injection->facts.size = injection->facts.local_size = 1;
    return ticket_new_id(injection->launch, error);
}

/* Takes ownership of `stage`, which may be NULL, and returns it. */
static struct env *add_stage(struct injection *injection, struct env *stage)
{
    if (stage)
        injection->stages[injection->stage_count++] = stage;
    return stage;
}

static void release_stages(struct injection *injection)
{
    while (injection->stage_count > 0)
        env_destroy(injection->stages[--injection->stage_count]);
}

static struct env *revert_earlier_hooks(struct injection *injection, const struct env *before,
                                        struct error *error)
{
    struct env *env = add_stage(injection, env_copy(before));
    if (!env) {
        error_no_memory(error);
        return NULL;
    }
    env_unset(env, APP_SIZES_VARIABLE);
    if (map_stack_revert(&injection->stack, env, error) < 0)
        return NULL;
    return env;
}

static void mark_placed(struct injection *injection)
{
    injection->knows_hardware = true;
    injection->placed_local_rank = injection->facts.local_rank;
    injection->placed_local_size = injection->facts.local_size;
}

/* Whether an earlier hook has given `env` to this very rank, and not to one that started it. */
static bool is_hooked_again(const struct injection *injection, const struct env *env)
{
    const char *launch = env_get(env, LAUNCH_VARIABLE);
    return injection->taken || (launch && strcmp(launch, injection->launch) == 0);
}

static bool has_rule_for(const struct map *map, const char *name)
{
    for (size_t i = 0; map && i < map_rule_count(map); i++)
        if (strcmp(map_rule_at(map, i)->name, name) == 0)
            return true;
    return false;
}

/* The node's other ranks needn't be hooked again when this one is, so it keeps its share if it can.
 * A rule for LOCAL_RANK changes which GPUs it must see. */
static bool keeps_hardware(struct injection *injection, const struct env *env)
{
    unsigned needs = injection->own ? map_needs(injection->own) : 0;
    if (!injection->taken)
        needs |= map_stack_needs(&injection->stack);
    return is_hooked_again(injection, env) && !has_rule_for(injection->own, "LOCAL_RANK") &&
           hardware_recall(env, needs, &injection->facts.hardware);
}

/* `maps` are those of the stack, with room for one more. `env` is what they will apply to. */
static int learn_hardware(struct injection *injection, const struct map **maps,
                          const struct env *env, struct error *error)
{
    struct facts *facts = &injection->facts;
    const struct map *own = injection->own;
    if (!((map_stack_needs(&injection->stack) | (own ? map_needs(own) : 0)) & MAP_NEEDS_HARDWARE))
        return 0;
    bool is_first = !injection->knows_hardware;
    if (!is_first && injection->placed_local_rank == facts->local_rank &&
        injection->placed_local_size == facts->local_size)
        return 0;
    mark_placed(injection);
    if (is_first && keeps_hardware(injection, env))
        return 0;

    maps[injection->stack.count] = own;
    bool is_inside_rank = !is_hooked_again(injection, env) && !injection->placement.is_scheduler;
    struct survey survey = {.maps = maps,
                            .map_count = injection->stack.count + (own != NULL),
                            .facts = facts,
                            .before = env,
                            .enclosing = is_inside_rank ? env : NULL};
    /* With other facts than its own, the caller only asks what another rank would get. */
    const char *launch = is_first && !injection->trial ? injection->launch : NULL;
    return hardware_learn(&survey, launch, &injection->placement, &facts->hardware,
                          &injection->stack.arena, error);
}

struct env *inject_apply_again(struct injection *injection, const struct env *before,
                               struct error *error)
{
    struct map_stack *stack = &injection->stack;
    const struct map *maps[MAP_STACK_MAX_MAPS + 2];

    release_stages(injection);
    map_stack_list_maps(stack, maps);
    injection->facts.follows_outer_map = injection->taken;
    struct env *env = revert_earlier_hooks(injection, before, error);
    if (env && learn_hardware(injection, maps, env, error) < 0)
        return NULL;
    for (size_t i = 0; env && i < stack->count; i++) {
        struct map_application application = {
            maps, stack->count, i, stack->maps[i].id, &stack->maps[i].matched_scopes, NULL};
        env = add_stage(injection, map_apply(&application, &injection->facts, env, error));
        injection->facts.follows_outer_map = true;
    }
    return env;
}

static int load_maps(struct injection *injection, const char *ticket, const struct env *env,
                     struct error *error)
{
    if (injection->trial)
        return map_stack_fetch(&injection->stack, ticket, env, error);
    Wire__Launch launch = describe_launch(injection);
    return map_stack_pull(&injection->stack, ticket, &launch, env, error);
}

static int learn_shared_facts(struct injection *injection, const struct map *own,
                              struct error *error)
{
    struct map_stack *stack = &injection->stack;
    unsigned needs = map_stack_needs(stack) | (own ? map_needs(own) : 0);
    if (injection->partial)
        return rendezvous_derive_facts(needs, &injection->facts, &stack->arena, error);

    Wire__Launch launch = describe_launch(injection);
    struct stacked_map *innermost = stack->count ? &stack->maps[stack->count - 1] : NULL;
    return rendezvous_learn_facts(innermost, &launch, needs, &injection->facts, &stack->arena,
                                  error);
}

static int reconcile_with_taken_maps(const char *ticket, struct map *own, const struct env *env,
                                     struct error *error)
{
    struct map_stack taken = {.taken_id = env_get(env, TAKEN_VARIABLE)};
    int result = map_stack_fetch(&taken, ticket, env, error);
    if (result == 0)
        result = map_stack_reconcile(&taken, own, error);
    map_stack_release(&taken);
    return result;
}

struct env *inject_apply(struct injection *injection, const char *ticket, struct map *own,
                         const struct env *before, struct error *error)
{
    local_host(injection->host);
    if (!injection->facts.host)
        injection->facts.host = injection->host;
    /* A map that is in force is pulled again only if `own` needs a rendezvous, which goes through
     * the map's publisher. Applying the map a second time is harmless. */
    if (injection->taken && !(own && map_needs(own))) {
        if (own && map_has_files(own) && reconcile_with_taken_maps(ticket, own, before, error) < 0)
            return NULL;
        ticket = NULL;
    }
    if (ticket && load_maps(injection, ticket, before, error) < 0)
        return NULL;
    if (own && map_stack_reconcile(&injection->stack, own, error) < 0)
        return NULL;
    if (learn_shared_facts(injection, own, error) < 0)
        return NULL;

    injection->own = own;
    struct env *env = inject_apply_again(injection, before, error);
    if (env && own)
        env = add_stage(injection, map_eval(own, &injection->facts, env, NULL, error));
    if (env && ticket) {
        env_set(env, TAKEN_VARIABLE, injection->stack.maps[injection->stack.count - 1].id);
        env_set(env, LAUNCH_VARIABLE, injection->launch);
        if (injection->partial)
            env_set(env, PARTIAL_LAUNCH_VARIABLE, injection->launch);
    }
    return env;
}

static const char *find_program(const struct inject_request *request, const struct env *env,
                                char path[PATH_MAX])
{
    struct error ignored;
    if (request->find_program)
        return request->find_program(request->finder, env, path, &ignored) == 0 ? path : NULL;
    if (exec_find(request->argv[0], env_get(env, "PATH"), path, &ignored) == 0)
        return path;
    return exec_find(request->argv[0], ".", path, &ignored) == 0 ? path : NULL;
}

static Wire__Snapshot *take_snapshot(struct injection *injection,
                                     const struct inject_request *request, struct trace *trace,
                                     const struct env *env)
{
    char path[PATH_MAX];
    struct captured_process process = {.limits = request->limits};
    if (request->argv && request->argv[0]) {
        process.program_name = request->argv[0];
        process.program_path = find_program(request, env, path);
    }
    return capture_snapshot(trace, &injection->facts, env,
                            request->starts_elsewhere ? NULL : &process, &injection->stack.arena);
}

static int examine_trace(struct injection *injection, const struct inject_request *request,
                         struct trace *trace, const struct env *env, struct error *error)
{
    struct map_stack *stack = &injection->stack;
    if (trace_check_requirements(trace, env, error) < 0)
        return -1;
    /* What a container calls its folder may be nowhere for the broker outside. */
    if ((request->ticket || request->own) && folders_make_for_rank(trace, env, error) < 0)
        return -1;
    if (map_stack_is_recorded(stack)) {
        injection->snapshot = take_snapshot(injection, request, trace, env);
        if (!injection->snapshot)
            return error_no_memory(error);
        /* A rank that is too large for a frame is missing from the record, but still starts. */
        if (wire__snapshot__get_packed_size(injection->snapshot) > FRAME_MAX_BYTES / 2)
            injection->snapshot = NULL;
    }
    /* A rank that has taken the maps, or comes with no ticket from its container, has been
     * compared.
     */
    if (map_stack_has_kind(stack, MAP_SAME) && !injection->taken && request->ticket) {
        injection->sample = capture_sample(trace, &injection->facts, env, &stack->arena);
        if (!injection->sample)
            return error_no_memory(error);
    }
    return 0;
}

static bool has_kind(const struct map_stack *stack, const struct map *own, enum map_kind kind)
{
    return map_stack_has_kind(stack, kind) || (own && map_has_kind(own, kind));
}

int inject_examine(struct injection *injection, const struct inject_request *request,
                   const struct env *env, struct error *error)
{
    const struct map *maps[MAP_STACK_MAX_MAPS + 2];
    const struct map_stack *stack = &injection->stack;
    const struct map *own = request->own;
    if (own && map_has_kind(own, MAP_SAME) && injection->facts.size != 1) {
        error_set(error, "rankenv exec can't compare ranks for a same rule");
        return error_set_hint(error, "give that rule to a rankenv in front of the launcher");
    }
    if (!map_stack_is_recorded(stack) && !map_stack_has_kind(stack, MAP_SAME) &&
        !has_kind(stack, own, MAP_REQUIRE) && !has_kind(stack, own, MAP_MKDIR))
        return 0;

    struct trace trace = {0};
    struct facts facts = injection->facts;
    facts.follows_outer_map = injection->taken;
    map_stack_list_maps(stack, maps);
    maps[stack->count] = own;
    int result = trace_apply_all(&trace, maps, stack->count + (own != NULL), &facts,
                                 injection->stages[0], error);
    if (result == 0)
        result = examine_trace(injection, request, &trace, env, error);
    trace_release(&trace);
    return result;
}

static int check_exec_size(char *const *argv, struct env *env, struct error *error)
{
    char **envp = env_array(env);
    if (!envp)
        return error_no_memory(error);
    return exec_check_size(argv, envp, error);
}

struct env *inject_map(struct injection *injection, const struct inject_request *request,
                       const struct env *before, struct error *error)
{
    struct env *env = inject_apply(injection, request->ticket, request->own, before, error);
    if (!env || inject_examine(injection, request, env, error) < 0)
        return NULL;
    if (request->ticket && request->arm && request->arm(env, request->ticket, error) < 0)
        return NULL;
    if (!request->in_process && check_exec_size(request->argv, env, error) < 0)
        return NULL;
    if (request->deliver && request->deliver(request->arg, env, error) < 0)
        return NULL;
    if (inject_confirm(injection, error) < 0)
        return NULL;
    return env;
}

static int32_t recall_number(const struct env *env, enum fact fact)
{
    return (int32_t)text_number(env_get(env, fact_name(fact)), FACTS_MAX_RANKS);
}

static int recall_app_sizes(struct facts *facts, const char *list, struct arena *arena)
{
    uint32_t *sizes = arena_alloc(arena, (strlen(list) + 1) * sizeof *sizes);
    if (!sizes)
        return -1;
    facts->app_sizes = sizes;
    for (const char *comma; (comma = strchr(list, ',')); list = comma + 1)
        sizes[facts->app_count++] = (uint32_t)strtoul(list, NULL, 10);
    return 0;
}

int inject_recall(struct injection *injection, const char *ticket, const struct env *env,
                  struct error *error)
{
    struct facts *facts = &injection->facts;
    struct map_stack *stack = &injection->stack;
    const char *partial = env_get(env, PARTIAL_LAUNCH_VARIABLE);
    const char *app_sizes = env_get(env, FACTS_APP_SIZES_VARIABLE);
    injection->partial = partial && strcmp(partial, injection->launch) == 0;
    local_host(injection->host);
    facts->host = env_get(env, fact_name(FACT_HOST));
    if (!facts->host)
        facts->host = injection->host;
    facts->root_host = env_get(env, fact_name(FACT_ROOT_HOST));
    facts->root_addr = env_get(env, fact_name(FACT_ROOT_ADDR));
    facts->port = recall_number(env, FACT_PORT);
    facts->node_rank = recall_number(env, FACT_NODE_RANK);
    facts->nodes = recall_number(env, FACT_NODES);
    facts->cross_rank = recall_number(env, FACT_CROSS_RANK);
    facts->cross_size = recall_number(env, FACT_CROSS_SIZE);
    facts->job = env_get(env, fact_name(FACT_JOB));
    hardware_recall(env, 0, &facts->hardware);
    mark_placed(injection);
    if (app_sizes && recall_app_sizes(facts, app_sizes, &stack->arena) < 0)
        return error_no_memory(error);
    if (load_maps(injection, ticket, env, error) < 0)
        return -1;
    return rendezvous_derive_facts(map_stack_needs(stack), facts, &stack->arena, error);
}

int inject_pull_only(struct injection *injection, const char *ticket, const struct env *env,
                     struct error *error)
{
    struct map_stack *stack = &injection->stack;
    local_host(injection->host);
    injection->facts.host = injection->host;
    if (load_maps(injection, ticket, env, error) < 0)
        return -1;
    /* Any scope may match one of the later ranks, so every bit of the set is turned on. */
    for (size_t i = 0; i < stack->count; i++)
        for (size_t scope = 0; scope < map_scope_count(stack->maps[i].map); scope += CHAR_BIT)
            buffer_add_char(&stack->maps[i].matched_scopes, (char)UCHAR_MAX);
    return 0;
}

/* The receipt points to `rank`, which must outlive it. */
static Wire__Receipt make_receipt(const struct injection *injection, Wire__Outcome outcome,
                                  uint32_t *rank)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    *rank = (uint32_t)injection->facts.rank;
    receipt.outcome = outcome;
    receipt.host = (char *)injection->facts.host;
    receipt.host_index = injection->host_index;
    receipt.ranks = rank;
    receipt.n_ranks = injection->facts.rank >= 0;
    return receipt;
}

int inject_announce(struct injection *injection, const char *ticket, const struct env *env,
                    struct error *error)
{
    uint32_t rank;
    struct ticket parsed;
    if (ticket_parse(ticket, &parsed, error) < 0)
        return -1;
    Wire__Launch launch = describe_launch(injection);
    Wire__Receipt receipt = make_receipt(injection, WIRE__OUTCOME__AWAITED, &rank);
    struct stacked_map stacked = {.ticket = (char *)ticket,
                                  .daemon = daemon_for_ticket(&parsed, env)};
    int result = stacked_map_report(&stacked, &launch, &(Wire__Receipt *){&receipt}, 1, error);
    daemon_close(&stacked.daemon);
    return result;
}

static int refuse_for_conflict(struct injection *injection, const Wire__Receipt *conflict,
                               struct error *error)
{
    int64_t rank = conflict->n_ranks ? (int64_t)conflict->ranks[0] : FACT_UNKNOWN;
    injection->another_differs =
        rank != injection->facts.rank || strcmp(conflict->host, injection->facts.host) != 0;
    if (!injection->another_differs)
        return error_set(error, "%s", conflict->reason);
    char who[2 * WIRE_MAX_NAME_LENGTH];
    inject_describe_rank(conflict->host, rank, who, sizeof who);
    return error_set(error, "%s: %s", who, conflict->reason);
}

int inject_confirm(struct injection *injection, struct error *error)
{
    uint32_t rank;
    struct map_stack *stack = &injection->stack;
    Wire__Launch launch = describe_launch(injection);
    Wire__Receipt took = make_receipt(injection, WIRE__OUTCOME__TOOK, &rank);
    Wire__Receipt *receipt = &took;
    for (size_t i = 0; i < stack->count; i++) {
        struct stacked_map *stacked = &stack->maps[i];
        if (!stacked->ticket)
            continue;
        Wire__Report report = WIRE__REPORT__INIT;
        report.launch = &launch;
        report.receipts = &receipt;
        report.n_receipts = 1;
        report.recording = stacked->recording;
        report.snapshots = &injection->snapshot;
        report.n_snapshots = stacked->recording && injection->snapshot;
        /* The innermost map's publisher compares the ranks, for the same rules of all maps. */
        report.samples = &injection->sample;
        report.n_samples = i == stack->count - 1 && injection->sample;
        const Wire__Reported *reported = stacked_map_send(stacked, &report, &stack->arena, error);
        if (!reported)
            return -1;
        if (reported->conflict)
            return refuse_for_conflict(injection, reported->conflict, error);
    }
    return 0;
}

bool inject_refuse(struct injection *injection, const struct error *reason)
{
    uint32_t rank;
    /* Ending now could end the launch before the other rank's line is out. */
    if (injection->another_differs) {
        io_sleep_ms(LAUNCHER_MESSAGE_GRACE_MS);
        return true;
    }
    Wire__Launch launch = describe_launch(injection);
    Wire__Receipt receipt = make_receipt(injection, WIRE__OUTCOME__FAILED, &rank);
    receipt.reason = (char *)reason->text;
    return map_stack_report_failure(&injection->stack, &launch, &receipt);
}

void inject_release(struct injection *injection)
{
    release_stages(injection);
    map_stack_release(&injection->stack);
}

void inject_describe_rank(const char *host, int64_t rank, char *text, size_t size)
{
    if (rank >= 0)
        snprintf(text, size, "%s, rank %" PRId64, host, rank);
    else
        snprintf(text, size, "%s", host);
}
