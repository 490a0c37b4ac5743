/* Where each rank of a job runs, and how the steps' tree is shaped. Every node works this out for
 * itself from the same few numbers.
 *
 * Hosts are numbered in two ways. A "node" is an index into the job's hosts. A "tree node" is a
 * place in the tree, where 0 is the root step, on the head, and the other hosts follow in order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/step/message.h"
#include "proto/util/error.h"

struct layout {
    uint32_t size;
    uint32_t nodes;
    uint32_t head_node; /* `nodes` if the root step has no ranks */
    uint32_t *node_of;  /* for each rank */
};

struct layout_order {
    bool cyclic;
    /* Where there are any, they decide: pairs of a node and how many of the next ranks it gets. */
    const uint32_t *runs;
    size_t run_count;
};

/* Every count is above 0, and agrees with the runs. Returns 0, or -1 when memory runs out. Nothing
 * is borrowed. */
int layout_init(struct layout *layout, const uint32_t *counts, uint32_t nodes,
                struct layout_order order, uint32_t head_node);
/* The same for a job that has been validated. */
int layout_init_for_job(struct layout *layout, const Step__Job *job);
void layout_release(struct layout *layout);

/* Returns how many there are: one more than `nodes` if the root step has no ranks. */
uint32_t layout_tree_nodes(const struct layout *layout);
uint32_t layout_tree_node_of_node(const struct layout *layout, uint32_t node);
uint32_t layout_tree_node_of_rank(const struct layout *layout, uint32_t rank);
/* Returns `nodes` for a root step with no ranks. */
uint32_t layout_node_of_tree_node(const struct layout *layout, uint32_t tree_node);

/* A tree node and those below it, which are a range since the tree is numbered depth first. */
struct subtree {
    uint32_t first;
    uint32_t count;
};

/* Returns how many children the subtree's first node has. */
uint32_t subtree_children(struct subtree tree, uint32_t fanout);
struct subtree subtree_child(struct subtree tree, uint32_t fanout, uint32_t child);

enum {
    ROUTE_HERE = -1,
    ROUTE_UP = -2,
};

/* Returns the child that leads to `tree_node`, or ROUTE_HERE or ROUTE_UP. */
int subtree_route(struct subtree tree, uint32_t fanout, uint32_t tree_node);
