/* A plan holds only counts and an order. The host of each rank is worked out here when needed. */
#include "client/backend/plan.h"

#include <stdlib.h>

#include "proto/util/program.h"

struct layout plan_layout(const struct plan *plan)
{
    uint32_t nodes = (uint32_t)plan->hosts.count;
    uint32_t *counts = xcalloc(nodes, sizeof *counts);
    for (uint32_t node = 0; node < nodes; node++)
        counts[node] = plan->hosts.items[node].slots;
    struct layout layout;
    struct layout_order order = {plan->cyclic, plan->runs, plan->run_count};
    check_oom_status(layout_init(&layout, counts, nodes, order, nodes));
    free(counts);
    return layout;
}

uint32_t *plan_ranks_by_host(const struct plan *plan)
{
    struct layout layout = plan_layout(plan);
    /* Where in the result each host's next rank goes. */
    uint32_t *next = xcalloc(layout.nodes, sizeof *next);
    for (uint32_t node = 1; node < layout.nodes; node++)
        next[node] = next[node - 1] + plan->hosts.items[node - 1].slots;
    uint32_t *ranks = xcalloc(plan->size, sizeof *ranks);
    for (uint32_t rank = 0; rank < plan->size; rank++)
        ranks[next[layout.node_of[rank]]++] = rank;
    layout_release(&layout);
    free(next);
    return ranks;
}

size_t plan_app_of_rank(const struct plan *plan, uint32_t rank)
{
    size_t app = 0;
    while (rank >= plan->apps[app].size)
        rank -= plan->apps[app++].size;
    return app;
}
