#include "client/inject/inject.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/inject/rendezvous.h"
#include "proto/map/apply.h"

static Wire__Launch launch_of(const struct injection *injection)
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

static struct env *add_stage(struct injection *injection, struct env *stage)
{
    if (stage)
        injection->stages[injection->stage_count++] = stage;
    return stage;
}

static struct env *apply_layer(struct injection *injection, size_t which, const struct env *before,
                               struct error *error)
{
    struct stacked_map *stacked = injection->stack.maps;
    const struct map *maps[MAP_STACK_MAX_MAPS + 1];
    for (size_t i = 0; i < injection->stack.count; i++)
        maps[i] = stacked[i].map;
    struct application application = {maps, injection->stack.count, which, stacked[which].id,
                                      &stacked[which].matched_scopes};
    struct env *after =
        add_stage(injection, map_apply(&application, &injection->facts, before, error));
    injection->facts.follows_outer_map = true;
    return after;
}

static struct env *revert_layers(struct injection *injection, const struct env *before,
                                 struct error *error)
{
    struct env *env = add_stage(injection, env_copy(before));
    if (!env) {
        error_no_memory(error);
        return NULL;
    }
    env_unset(env, APP_SIZES_VARIABLE);
    return map_stack_revert(&injection->stack, env, error) < 0 ? NULL : env;
}

static int learn_facts(struct injection *injection, const struct map *own, struct error *error)
{
    struct map_stack *stack = &injection->stack;
    Wire__Launch launch = launch_of(injection);
    unsigned needs = own ? map_needs(own) : 0;
    for (size_t i = 0; i < stack->count; i++)
        needs |= map_needs(stack->maps[i].map);
    if (injection->partial)
        return rendezvous_derive_facts(needs, &injection->facts, &stack->arena, error);
    return rendezvous_learn_facts(stack->count ? &stack->maps[stack->count - 1] : NULL, &launch,
                                  needs, &injection->facts, &stack->arena, error);
}

static void release_stages(struct injection *injection)
{
    while (injection->stage_count > 0)
        env_destroy(injection->stages[--injection->stage_count]);
}

struct env *inject_apply_again(struct injection *injection, const struct env *before,
                               struct error *error)
{
    release_stages(injection);
    injection->facts.follows_outer_map = injection->taken;
    struct env *env = revert_layers(injection, before, error);
    for (size_t i = 0; env && i < injection->stack.count; i++)
        env = apply_layer(injection, i, env, error);
    return env;
}

struct env *inject_apply(struct injection *injection, const char *ticket, const struct map *own,
                         const struct env *before, struct error *error)
{
    local_host(injection->host);
    if (!injection->facts.host)
        injection->facts.host = injection->host;
    Wire__Launch launch = launch_of(injection);
    /* To agree through the map takes a launch's place in it, and then applying it anew is harmless.
     */
    if (injection->taken && !(own && map_needs(own)))
        ticket = NULL;
    if (ticket &&
        (injection->trial ? map_stack_fetch(&injection->stack, ticket, before, error)
                          : map_stack_pull(&injection->stack, ticket, &launch, before, error)) < 0)
        return NULL;
    if (learn_facts(injection, own, error) < 0)
        return NULL;

    struct env *env = inject_apply_again(injection, before, error);
    if (env && own)
        env = add_stage(injection, map_eval(own, &injection->facts, env, NULL, error));
    if (env && ticket) {
        env_set(env, TAKEN_VARIABLE, injection->stack.maps[injection->stack.count - 1].id);
        env_set(env, LAUNCH_VARIABLE, injection->launch);
    }
    return env;
}

int inject_pull_only(struct injection *injection, const char *ticket, const struct env *env,
                     struct error *error)
{
    local_host(injection->host);
    injection->facts.host = injection->host;
    Wire__Launch launch = launch_of(injection);
    if (map_stack_pull(&injection->stack, ticket, &launch, env, error) < 0)
        return -1;
    /* Any scope may match one of those ranks. */
    for (struct stacked_map *stacked = injection->stack.maps;
         stacked < injection->stack.maps + injection->stack.count; stacked++)
        for (size_t scope = 0; scope < map_scope_count(stacked->map); scope += 8)
            buffer_add_char(&stacked->matched_scopes, (char)0xff);
    return 0;
}

static Wire__Receipt receipt_of(struct injection *injection, Wire__Outcome outcome, uint32_t *rank)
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
    Wire__Launch launch = launch_of(injection);
    Wire__Receipt receipt = receipt_of(injection, WIRE__OUTCOME__AWAITED, &rank);
    struct stacked_map stacked = {.ticket = (char *)ticket,
                                  .daemon = daemon_for_ticket(&parsed, env)};
    int result = stacked_map_report(&stacked, &launch, &(Wire__Receipt *){&receipt}, 1, error);
    daemon_close(&stacked.daemon);
    return result < 0 ? -1 : 0;
}

int inject_confirm(struct injection *injection, struct error *error)
{
    uint32_t rank;
    Wire__Launch launch = launch_of(injection);
    Wire__Receipt receipt = receipt_of(injection, WIRE__OUTCOME__TOOK, &rank);
    return map_stack_report(&injection->stack, &launch, &(Wire__Receipt *){&receipt}, 1, error);
}

bool inject_refuse(struct injection *injection, const struct error *reason)
{
    uint32_t rank;
    Wire__Launch launch = launch_of(injection);
    Wire__Receipt receipt = receipt_of(injection, WIRE__OUTCOME__FAILED, &rank);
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
