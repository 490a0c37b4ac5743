#include "daemon/maps/agreement.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/program.h"

struct place {
    const Wire__Receipt *receipt;
    uint32_t lowest_rank;
};

static int by_lowest_rank(const void *left, const void *right)
{
    uint32_t a = ((const struct place *)left)->lowest_rank;
    uint32_t b = ((const struct place *)right)->lowest_rank;
    return (a > b) - (a < b);
}

static size_t gather(const struct launch *launch, struct place **places, struct arena *arena)
{
    size_t listed;
    size_t count = 0;
    Wire__Receipt **list = receipts_list(&launch->receipts, &listed);
    *places = must(arena_alloc(arena, listed * sizeof **places));
    for (size_t i = 0; i < listed; i++) {
        if (list[i]->outcome != WIRE__OUTCOME__JOINED || !list[i]->n_ranks)
            continue;
        struct place place = {list[i], UINT32_MAX};
        for (size_t j = 0; j < list[i]->n_ranks; j++)
            if (list[i]->ranks[j] < place.lowest_rank)
                place.lowest_rank = list[i]->ranks[j];
        (*places)[count++] = place;
    }
    qsort(*places, count, sizeof **places, by_lowest_rank);
    return count;
}

static void lay_out(const struct place *places, size_t count, Wire__Agreement *agreement,
                    struct arena *arena)
{
    struct table hosts = {0};
    agreement->hosts = must(arena_alloc(arena, count * sizeof(char *)));
    for (size_t i = 0; i < count; i++) {
        const Wire__Receipt *receipt = places[i].receipt;
        if (!table_get(&hosts, receipt->host)) {
            must_succeed(table_put(&hosts, receipt->host, receipt->host));
            agreement->hosts[agreement->n_hosts++] = receipt->host;
        }
        if (receipt->app >= agreement->n_app_sizes)
            agreement->n_app_sizes = receipt->app + 1;
    }
    table_release(&hosts);
    agreement->nodes = (uint32_t)agreement->n_hosts;

    size_t size = agreement->n_app_sizes * sizeof(uint32_t);
    agreement->app_sizes = memset(must(arena_alloc(arena, size)), 0, size);
    for (size_t i = 0; i < count; i++)
        agreement->app_sizes[places[i].receipt->app] += (uint32_t)places[i].receipt->n_ranks;
}

void agreement_reach(const struct launch *launch, Wire__Agreement *agreement, struct arena *arena)
{
    struct place *places;
    size_t count = gather(launch, &places, arena);
    wire__agreement__init(agreement);
    if (count == 0 || places[0].lowest_rank != 0)
        return;
    agreement->root_host = places[0].receipt->host;
    agreement->port = places[0].receipt->port;
    if (launch->count[WIRE__OUTCOME__JOINED] == launch->wire.size)
        lay_out(places, count, agreement, arena);
}
