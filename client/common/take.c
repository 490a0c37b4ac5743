#include "client/common/take.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/common/agree.h"
#include "proto/map/apply.h"

static Wire__Launch launch_of(const struct take *take)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)take->launch;
    launch.launcher = (char *)take->facts.launcher;
    if (take->facts.size > 0 && take->facts.rank >= 0 && !take->partial)
        launch.size = (uint32_t)take->facts.size;
    return launch;
}

int take_alone(struct take *take, struct error *error)
{
    take->facts = FACTS_NONE;
    take->facts.launcher = "none";
    take->facts.rank = take->facts.local_rank = take->facts.app = 0;
    take->facts.size = take->facts.local_size = 1;
    return ticket_new_id(take->launch, error);
}

static struct env *add_stage(struct take *take, struct env *stage)
{
    if (stage)
        take->stages[take->stage_count++] = stage;
    return stage;
}

static struct env *apply_layer(struct take *take, size_t which, const struct env *before,
                               struct error *error)
{
    struct layer *layers = take->chain.layers;
    const struct map *maps[CHAIN_MOST_MAPS + 1];
    for (size_t i = 0; i < take->chain.count; i++)
        maps[i] = layers[i].map;
    struct application application = {maps, take->chain.count, which, layers[which].id,
                                      &layers[which].matched_scopes};
    struct env *after = add_stage(take, map_apply(&application, &take->facts, before, error));
    take->facts.follows_outer_map = true;
    return after;
}

static struct env *revert_layers(struct take *take, const struct env *before, struct error *error)
{
    struct env *env = add_stage(take, env_copy(before));
    if (!env) {
        error_no_memory(error);
        return NULL;
    }
    env_unset(env, APP_SIZES_VARIABLE);
    return chain_revert(&take->chain, env, error) < 0 ? NULL : env;
}

static int learn_facts(struct take *take, const struct map *own, struct error *error)
{
    struct chain *chain = &take->chain;
    Wire__Launch launch = launch_of(take);
    unsigned needs = own ? map_needs(own) : 0;
    for (size_t i = 0; i < chain->count; i++)
        needs |= map_needs(chain->layers[i].map);
    if (take->partial)
        return agree_apart(needs, &take->facts, &chain->arena, error);
    return agree(chain->count ? &chain->layers[chain->count - 1] : NULL, &launch, needs,
                 &take->facts, &chain->arena, error);
}

static void release_stages(struct take *take)
{
    while (take->stage_count > 0)
        env_destroy(take->stages[--take->stage_count]);
}

struct env *take_apply_again(struct take *take, const struct env *before, struct error *error)
{
    release_stages(take);
    take->facts.follows_outer_map = take->taken;
    struct env *env = revert_layers(take, before, error);
    for (size_t i = 0; env && i < take->chain.count; i++)
        env = apply_layer(take, i, env, error);
    return env;
}

struct env *take_apply(struct take *take, const char *ticket, const struct map *own,
                       const struct env *before, struct error *error)
{
    local_host(take->host);
    if (!take->facts.host)
        take->facts.host = take->host;
    Wire__Launch launch = launch_of(take);
    /* To agree through the map takes a launch's place in it, and then applying it anew is harmless.
     */
    if (take->taken && !(own && map_needs(own)))
        ticket = NULL;
    if (ticket && (take->trial ? chain_fetch(&take->chain, ticket, before, error)
                               : chain_pull(&take->chain, ticket, &launch, before, error)) < 0)
        return NULL;
    if (learn_facts(take, own, error) < 0)
        return NULL;

    struct env *env = take_apply_again(take, before, error);
    if (env && own)
        env = add_stage(take, map_eval(own, &take->facts, env, NULL, error));
    if (env && ticket) {
        env_set(env, TAKEN_VARIABLE, take->chain.layers[take->chain.count - 1].id);
        env_set(env, LAUNCH_VARIABLE, take->launch);
    }
    return env;
}

int take_whole(struct take *take, const char *ticket, const struct env *env, struct error *error)
{
    local_host(take->host);
    take->facts.host = take->host;
    Wire__Launch launch = launch_of(take);
    if (chain_pull(&take->chain, ticket, &launch, env, error) < 0)
        return -1;
    /* Any scope may match one of those ranks. */
    for (struct layer *layer = take->chain.layers; layer < take->chain.layers + take->chain.count;
         layer++)
        for (size_t scope = 0; scope < map_scope_count(layer->map); scope += 8)
            buffer_add_char(&layer->matched_scopes, (char)0xff);
    return 0;
}

static Wire__Receipt receipt_of(struct take *take, Wire__Outcome outcome, uint32_t *rank)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    *rank = (uint32_t)take->facts.rank;
    receipt.outcome = outcome;
    receipt.host = (char *)take->facts.host;
    receipt.app = take->seat;
    receipt.ranks = rank;
    receipt.n_ranks = take->facts.rank >= 0;
    return receipt;
}

int take_announce(struct take *take, const char *ticket, const struct env *env, struct error *error)
{
    uint32_t rank;
    struct ticket parsed;
    if (ticket_parse(ticket, &parsed, error) < 0)
        return -1;
    Wire__Launch launch = launch_of(take);
    Wire__Receipt receipt = receipt_of(take, WIRE__OUTCOME__AWAITED, &rank);
    struct layer layer = {.ticket = (char *)ticket, .daemon = daemon_for_ticket(&parsed, env)};
    int result = layer_report(&layer, &launch, &(Wire__Receipt *){&receipt}, 1, error);
    daemon_close(&layer.daemon);
    return result < 0 ? -1 : 0;
}

int take_confirm(struct take *take, struct error *error)
{
    uint32_t rank;
    Wire__Launch launch = launch_of(take);
    Wire__Receipt receipt = receipt_of(take, WIRE__OUTCOME__TOOK, &rank);
    return chain_report(&take->chain, &launch, &(Wire__Receipt *){&receipt}, 1, error);
}

bool take_refuse(struct take *take, const struct error *reason)
{
    uint32_t rank;
    Wire__Launch launch = launch_of(take);
    Wire__Receipt receipt = receipt_of(take, WIRE__OUTCOME__FAILED, &rank);
    receipt.reason = (char *)reason->text;
    return chain_report_failure(&take->chain, &launch, &receipt);
}

void take_release(struct take *take)
{
    release_stages(take);
    chain_release(&take->chain);
}

void take_describe(const char *host, int64_t rank, char *text, size_t size)
{
    if (rank >= 0)
        snprintf(text, size, "%s, rank %" PRId64, host, rank);
    else
        snprintf(text, size, "%s", host);
}
