#include "client/common/agree.h"

#include <unistd.h>

#include "proto/base/io.h"
#include "proto/base/port.h"

/* Launchers start their ranks far closer together than this. */
enum {
    STRAGGLER_MS = 60000
};

static int agree_alone(unsigned needs, struct facts *facts, struct error *error)
{
    static const uint32_t one = 1;
    facts->root_host = facts->host;
    facts->node_rank = 0;
    facts->nodes = 1;
    facts->app_sizes = &one;
    facts->app_count = 1;
    if (!(needs & MAP_NEEDS_PORT))
        return 0;
    int lock;
    facts->port = port_reserve(&lock, error);
    return facts->port < 0 ? -1 : close(lock);
}

static int join(struct layer *layer, const Wire__Launch *launch, unsigned needs,
                const struct facts *facts, struct arena *arena, struct error *error)
{
    uint32_t rank = (uint32_t)facts->rank;
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    receipt.outcome = WIRE__OUTCOME__JOINED;
    receipt.host = (char *)facts->host;
    receipt.ranks = &rank;
    receipt.n_ranks = 1;
    receipt.app = facts->app > 0 ? (uint32_t)facts->app : 0;
    if (rank == 0 && needs & MAP_NEEDS_PORT) {
        const Wire__Message *reply =
            daemon_ask(&layer->daemon, BARE_MESSAGE(RESERVE_PORT, reserve_port),
                       WIRE__MESSAGE__BODY_PORT, 0, arena, error);
        if (!reply)
            return -1;
        receipt.port = reply->port->number;
    }
    return layer_report(layer, launch, &(Wire__Receipt *){&receipt}, 1, error) < 0 ? -1 : 0;
}

static const Wire__Agreement *await_others(struct layer *layer, Wire__Await *await,
                                           struct arena *arena, struct error *error)
{
    int64_t patience = wire_patience_ms(await->launch->size);
    for (int64_t deadline = io_now_ms() + STRAGGLER_MS + patience; io_now_ms() < deadline;) {
        const Wire__Message *reply =
            daemon_ask(&layer->daemon, MESSAGE(AWAIT, await, await), WIRE__MESSAGE__BODY_AGREEMENT,
                       patience, arena, error);
        if (!reply || !reply->agreement->pending)
            return reply ? reply->agreement : NULL;
    }
    error_set(error,
              "the map needs to know where %s, and no word came for a minute; rankenv "
              "status shows who is missing",
              await->everyone ? "all ranks run" : "rank 0 runs");
    return NULL;
}

/* What the launcher has told already. */
static unsigned given(const struct facts *facts)
{
    return (facts->root_host ? MAP_NEEDS_ROOT_HOST : 0) | (facts->port >= 0 ? MAP_NEEDS_PORT : 0) |
           (facts->nodes >= 0 ? MAP_NEEDS_NODES : 0) | (facts->app_sizes ? MAP_NEEDS_APP_SIZES : 0);
}

int agree(struct layer *layer, const Wire__Launch *launch, unsigned needs, struct facts *facts,
          struct arena *arena, struct error *error)
{
    needs &= ~given(facts);
    if (!needs || facts->rank < 0)
        return 0;
    if (!layer && facts->size == 1)
        return agree_alone(needs, facts, error);
    if (!layer)
        return error_set(error, "these rules need facts that the ranks agree on, which takes a "
                                "published map; put them before the launcher, with rankenv run");
    Wire__Await await = WIRE__AWAIT__INIT;
    await.ticket = layer->ticket;
    await.launch = (Wire__Launch *)launch;
    await.host = (char *)facts->host;
    await.everyone = facts->size > 0 && needs & (MAP_NEEDS_NODES | MAP_NEEDS_APP_SIZES);
    if ((await.everyone || facts->rank == 0) && join(layer, launch, needs, facts, arena, error) < 0)
        return -1;
    const Wire__Agreement *agreement = await_others(layer, &await, arena, error);
    if (!agreement)
        return -1;
    facts->root_host = agreement->root_host;
    facts->port = agreement->port ? (int32_t)agreement->port : FACT_UNKNOWN;
    if (await.everyone) {
        facts->node_rank = (int32_t)agreement->node_rank;
        facts->nodes = (int32_t)agreement->nodes;
    }
    if (await.everyone && facts->app >= 0) {
        facts->app_sizes = agreement->app_sizes;
        facts->app_count = agreement->n_app_sizes;
    }
    return 0;
}
