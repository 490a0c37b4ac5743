/* A runtime passes some variables on, drops others, and lets the image replace or extend yet
 * others. The undo records describe only the outside, so each is used only where the outside's
 * value can still be seen inside. */
#include "client/launchers/containers/reapply.h"

#include <stdlib.h>
#include <string.h>

#include "client/launchers/hooks.h"
#include "client/rpc/broker.h"
#include "client/rpc/maps.h"
#include "proto/map/builtin.h"
#include "proto/map/globs.h"
#include "proto/map/undo.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* `id` may have more after it, as in UNDO_COMMAND_VARIABLE. */
static const char *find_ticket(const struct map_stack *stack, const char *id)
{
    for (size_t i = 0; id && i < stack->count; i++)
        if (stack->maps[i].ticket && text_after(id, stack->maps[i].id))
            return stack->maps[i].ticket;
    return NULL;
}

static bool is_ticket_of(const char *ticket, const char *id)
{
    struct ticket parsed;
    struct error malformed;
    return id && ticket_parse(ticket, &parsed, &malformed) == 0 && strcmp(parsed.id, id) == 0;
}

int reapply_load(struct reapplication *maps, const struct env *outside, struct error *error)
{
    const char *ticket = env_get(outside, TICKET_VARIABLE);
    const char *taken = env_get(outside, TAKEN_VARIABLE);
    const char *applied = env_get(outside, UNDO_COMMAND_VARIABLE);
    maps->outside = outside;
    /* A fetch goes all the way to the publisher, so a rank makes none unless maps have been added
     * since it started. */
    if (applied || (taken && !is_ticket_of(ticket, taken))) {
        if (map_stack_fetch(&maps->current, ticket, outside, error) < 0)
            return -1;
        maps->command_ticket = find_ticket(&maps->current, applied);
        ticket = find_ticket(&maps->current, taken);
    }
    if (!taken || !ticket || !launcher_recall_facts(outside, &maps->rank))
        return 0;
    return inject_recall(&maps->rank, ticket, outside, error);
}

static void revert_maps(struct env *env)
{
    struct error damaged;
    const char *taken = env_get(env, TAKEN_VARIABLE);
    undo_revert_command(env, &damaged);
    undo_revert_all(env, taken ? taken : "");
}

/* Gives `env` those variables of ours that the outside has, and no others. */
static void copy_own_variables(struct env *env, const struct env *outside)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (text_after(variable.name, OWN_PREFIX))
            env_unset(env, variable.name);
    for (size_t cursor = 0; env_next(outside, &cursor, &variable);)
        if (text_after(variable.name, OWN_PREFIX))
            env_set(env, variable.name, variable.value);
}

static bool came_from_outside(const char *inner, const char *outer, bool passes_all)
{
    if (!inner || !outer)
        return !inner && !outer && passes_all;
    return strstr(inner, outer) != NULL;
}

/* Makes `env` what the runtime would have given its program with no map. */
static void revert_inside(struct env *env, const struct env *outside, const char *broker)
{
    struct env_variable change;
    const char *inherited = env_get(env, BROKER_VARIABLE);
    bool passes_all = inherited && broker && strcmp(inherited, broker) == 0;
    hooks_disarm(env);
    /* One that joins a running container may get the environment of its first process. */
    if (inherited && !passes_all)
        revert_maps(env);
    copy_own_variables(env, outside);
    hooks_disarm(env);

    struct env *given = check_oom(env_copy(env));
    struct env *reverted = check_oom(env_copy(env));
    revert_maps(reverted);
    for (size_t cursor = 0; env_next_change(given, reverted, &cursor, &change);)
        if (text_after(change.name, OWN_PREFIX) ||
            came_from_outside(env_get(given, change.name), env_get(outside, change.name),
                              passes_all))
            env_set(env, change.name, change.value);
    env_destroy(reverted);
    env_destroy(given);
}

static bool is_read(const struct map_stack *stack, const char *name)
{
    for (size_t i = 0; i < stack->count; i++)
        if (map_reads(stack->maps[i].map, name))
            return true;
    return false;
}

/* Where the runtime has dropped a variable that a rule reads, the publishing shell's value counts.
 * But those of a node or launcher, such as SLURM_JOB_ID, have none, so they are passed on. */
static void pass_read_variables(struct env *env, const struct map_stack *stack,
                                const struct env *outside)
{
    struct env_variable variable;
    struct globs local = {0};
    globs_add_all(&local, builtin_never_forwarded);
    for (size_t cursor = 0; env_next(outside, &cursor, &variable);)
        if (!env_get(env, variable.name) && is_read(stack, variable.name) &&
            globs_match(&local, variable.name))
            env_set(env, variable.name, variable.value);
    check_oom_status(globs_release(&local));
}

static struct env *deep_copy(const struct env *env)
{
    struct env_variable variable;
    struct env *copy = check_oom(env_create(NULL));
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        env_set(copy, variable.name, variable.value);
    return copy;
}

struct env *reapply_maps(struct reapplication *maps, const struct env *inside, const char *broker,
                         struct error *error)
{
    bool left_out;
    struct env *base = check_oom(env_copy(inside));
    revert_inside(base, maps->outside, broker);
    pass_read_variables(base, &maps->rank.stack, maps->outside);
    pass_read_variables(base, &maps->current, maps->outside);

    const struct env *of_rank = base;
    if (maps->rank.stack.count)
        of_rank = inject_apply_again(&maps->rank, base, error);
    /* Without a broker, `inside` is only a guess. */
    if (of_rank && maps->rank.stack.count && broker &&
        inject_examine(&maps->rank, &(struct inject_request){0}, of_rank, error) < 0)
        of_rank = NULL;
    struct env *env = of_rank ? deep_copy(of_rank) : NULL;
    env_destroy(base);
    if (env && maps->command_ticket &&
        map_stack_apply_common(maps->command_ticket, env, &left_out, error) < 0) {
        env_destroy(env);
        return NULL;
    }
    return env;
}

void reapply_release(struct reapplication *maps)
{
    inject_release(&maps->rank);
    map_stack_release(&maps->current);
}
