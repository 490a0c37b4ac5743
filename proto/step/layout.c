/* Only the table of each rank's node is stored. The tree is arithmetic, so any size costs the same.
 */
#include "proto/step/layout.h"

#include <stdlib.h>

static void place_blocks(struct layout *layout, const uint32_t *counts)
{
    uint32_t rank = 0;
    for (uint32_t node = 0; node < layout->nodes; node++)
        for (uint32_t i = 0; i < counts[node]; i++)
            layout->node_of[rank++] = node;
}

/* In a round, each node that is not full gets one rank. So a round is a copy of the one before it,
 * less the nodes that are now full. */
static void place_rounds(struct layout *layout, const uint32_t *counts)
{
    for (uint32_t node = 0; node < layout->nodes; node++)
        layout->node_of[node] = node;
    uint32_t next_rank = layout->nodes;
    uint32_t round_start = 0;
    for (uint32_t round = 1; round_start < next_rank; round++) {
        uint32_t round_end = next_rank;
        for (uint32_t rank = round_start; rank < round_end; rank++)
            if (counts[layout->node_of[rank]] > round)
                layout->node_of[next_rank++] = layout->node_of[rank];
        round_start = round_end;
    }
}

static void place_runs(struct layout *layout, struct layout_order order)
{
    uint32_t rank = 0;
    for (const uint32_t *run = order.runs; run < order.runs + 2 * order.run_count; run += 2)
        for (uint32_t i = 0; i < run[1]; i++)
            layout->node_of[rank++] = run[0];
}

int layout_init(struct layout *layout, const uint32_t *counts, uint32_t nodes,
                struct layout_order order, uint32_t head_node)
{
    *layout = (struct layout){.nodes = nodes, .head_node = head_node};
    for (uint32_t node = 0; node < nodes; node++)
        layout->size += counts[node];
    layout->node_of = calloc((size_t)layout->size + 1, sizeof *layout->node_of);
    if (!layout->node_of)
        return -1;
    if (order.run_count)
        place_runs(layout, order);
    else if (order.cyclic)
        place_rounds(layout, counts);
    else
        place_blocks(layout, counts);
    return 0;
}

int layout_init_for_job(struct layout *layout, const Step__Job *job)
{
    struct layout_order order = {job->cyclic, job->runs, job->n_runs / 2};
    return layout_init(layout, job->counts, (uint32_t)job->n_counts, order, job->head_node);
}

void layout_release(struct layout *layout)
{
    free(layout->node_of);
    *layout = (struct layout){0};
}

uint32_t layout_tree_nodes(const struct layout *layout)
{
    return layout->nodes + (layout->head_node == layout->nodes);
}

uint32_t layout_tree_node_of_node(const struct layout *layout, uint32_t node)
{
    if (node == layout->head_node)
        return 0;
    return node + (node < layout->head_node);
}

uint32_t layout_tree_node_of_rank(const struct layout *layout, uint32_t rank)
{
    return layout_tree_node_of_node(layout, layout->node_of[rank]);
}

uint32_t layout_node_of_tree_node(const struct layout *layout, uint32_t tree_node)
{
    if (tree_node == 0)
        return layout->head_node;
    return tree_node - (tree_node <= layout->head_node);
}

uint32_t subtree_children(struct subtree tree, uint32_t fanout)
{
    return tree.count - 1 < fanout ? tree.count - 1 : fanout;
}

/* The tree nodes below the first are cut into equal ranges, and the first few take one more. */
struct subtree subtree_child(struct subtree tree, uint32_t fanout, uint32_t child)
{
    uint32_t share = (tree.count - 1) / fanout;
    uint32_t larger = (tree.count - 1) % fanout;
    return (struct subtree){
        .first = tree.first + 1 + child * share + (child < larger ? child : larger),
        .count = share + (child < larger),
    };
}

int subtree_route(struct subtree tree, uint32_t fanout, uint32_t tree_node)
{
    if (tree_node == tree.first)
        return ROUTE_HERE;
    if (tree_node < tree.first || tree_node - tree.first >= tree.count)
        return ROUTE_UP;
    uint32_t share = (tree.count - 1) / fanout;
    uint32_t larger = (tree.count - 1) % fanout;
    uint32_t offset = tree_node - tree.first - 1;
    if (share == 0 || offset < larger * (share + 1))
        return (int)(offset / (share + 1));
    return (int)((offset - larger) / share);
}
