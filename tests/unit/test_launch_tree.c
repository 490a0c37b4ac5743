/* The shape of the steps' tree and the merging of fences, up to a simulated 16,384 nodes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/step/fence.h"
#include "proto/step/pmi1.h"

static struct layout even_layout(uint32_t nodes, uint32_t each, bool cyclic, uint32_t head)
{
    uint32_t *counts = calloc(nodes, sizeof *counts);
    for (uint32_t node = 0; node < nodes; node++)
        counts[node] = each;
    struct layout layout;
    assert_int_equal(
        layout_init(&layout, counts, nodes, (struct layout_order){.cyclic = cyclic}, head), 0);
    free(counts);
    return layout;
}

static void children_share_out_their_parents_tree_nodes(void **state)
{
    for (uint32_t fanout = 1; fanout < 8; fanout++) {
        for (struct subtree tree = {.first = 5, .count = 1}; tree.count < 70; tree.count++) {
            uint32_t next = tree.first + 1;
            assert_in_range(subtree_children(tree, fanout), 0, fanout);
            for (uint32_t i = 0; i < subtree_children(tree, fanout); i++) {
                struct subtree child = subtree_child(tree, fanout, i);
                assert_int_equal(child.first, next);
                assert_true(child.count > 0);
                for (; next < child.first + child.count; next++)
                    assert_int_equal(subtree_route(tree, fanout, next), i);
            }
            assert_int_equal(next, tree.first + tree.count);
            assert_int_equal(subtree_route(tree, fanout, next), ROUTE_UP);
            assert_int_equal(subtree_route(tree, fanout, 4), ROUTE_UP);
            assert_int_equal(subtree_route(tree, fanout, 5), ROUTE_HERE);
        }
    }
}

static void the_head_is_tree_node_0_wherever_it_stands(void **state)
{
    for (uint32_t head = 0; head <= 4; head++) {
        struct layout layout = even_layout(4, 1, false, head);
        assert_int_equal(layout_tree_nodes(&layout), head == 4 ? 5 : 4);
        assert_int_equal(layout_node_of_tree_node(&layout, 0), head);
        for (uint32_t node = 0; node < 4; node++) {
            uint32_t tree_node = layout_tree_node_of_node(&layout, node);
            assert_in_range(tree_node, 0, layout_tree_nodes(&layout) - 1);
            assert_int_equal(layout_node_of_tree_node(&layout, tree_node), node);
        }
        layout_release(&layout);
    }
}

static void assert_mapping(const uint32_t *counts, uint32_t nodes, bool cyclic, const char *wanted)
{
    struct layout layout;
    struct buffer text = {0};
    assert_int_equal(
        layout_init(&layout, counts, nodes, (struct layout_order){.cyclic = cyclic}, 0), 0);
    assert_int_equal(pmi1_process_mapping(&layout, &text), 0);
    assert_string_equal(text.data, wanted);
    buffer_release(&text);
    layout_release(&layout);
}

static void the_process_mapping_spells_out_every_rank(void **state)
{
    assert_mapping((uint32_t[]){4, 4, 4}, 3, false, "(vector,(0,3,4))");
    assert_mapping((uint32_t[]){2, 2, 1}, 3, false, "(vector,(0,2,2),(2,1,1))");
    assert_mapping((uint32_t[]){2, 2, 1}, 3, true, "(vector,(0,3,1),(0,2,1))");
    assert_mapping((uint32_t[]){1, 3}, 2, true, "(vector,(0,1,1),(1,1,3))");

    struct layout layout = even_layout(2, 500, true, 0);
    struct buffer text = {0};
    assert_int_equal(pmi1_process_mapping(&layout, &text), -1);
    buffer_release(&text);
    layout_release(&layout);
}

static void fences_of_the_same_ranks_complete_in_order(void **state)
{
    struct layout layout = even_layout(3, 2, false, 0);
    struct fences fences = {.layout = &layout, .tree = {0, 3}, .fanout = 2};
    struct error error;
    Step__Fence part = STEP__FENCE__INIT;
    part.ranks = (uint32_t[]){0, 5};
    part.n_ranks = 2;
    part.data = BYTES("a", 1);
    struct fence *first = fences_arrive(&fences, 2, &part, &error);
    struct fence *second = fences_arrive(&fences, 2, &part, &error);
    assert_ptr_not_equal(first, second);
    assert_null(fences_take(&fences, &part));
    assert_int_equal(fences_awaited_rank(&fences, 0), -1);
    assert_int_equal(fences_awaited_rank(&fences, 1), 5);
    assert_null(fences_arrive(&fences, 0, &part, &error));

    part.data = BYTES("b", 1);
    assert_ptr_equal(fences_arrive(&fences, 1, &part, &error), first);
    assert_ptr_equal(fences_take(&fences, &part), first);
    assert_string_equal(first->data.data, "ab");
    assert_int_equal(second->missing, 1);

    part.ranks[1] = 6;
    assert_null(fences_arrive(&fences, 1, &part, &error));
    fence_destroy(first);
    fences_release(&fences);
    layout_release(&layout);
}

struct simulation {
    struct layout layout;
    uint32_t fanout;
    uint32_t depth;
    size_t at_head; /* messages */
};

/* Runs one fence in a subtree, as its steps would. Each node's data is its number. */
// NOLINTNEXTLINE(misc-no-recursion)
static struct fence *simulate_fence(struct simulation *run, struct subtree tree, uint32_t depth)
{
    struct fences fences = {.layout = &run->layout, .tree = tree, .fanout = run->fanout};
    struct error error;
    uint32_t children = subtree_children(tree, run->fanout);
    for (uint32_t i = 0; i < children; i++) {
        struct fence *below = simulate_fence(run, subtree_child(tree, run->fanout, i), depth + 1);
        Step__Fence part = fence_contribution(below);
        assert_int_equal(fences_arrive(&fences, i, &part, &error)->missing, children - i);
        run->at_head += depth == 0;
        fence_destroy(below);
    }
    uint32_t node = layout_node_of_tree_node(&run->layout, tree.first);
    Step__Fence own = STEP__FENCE__INIT;
    own.data = BYTES(&node, sizeof node);
    assert_non_null(fences_arrive(&fences, children, &own, &error));
    if (depth > run->depth)
        run->depth = depth;
    return fences_take(&fences, &own);
}

static void a_million_ranks_meet_with_32_messages_at_the_head(void **state)
{
    enum {
        NODES = 16384
    };
    struct simulation run = {.layout = even_layout(NODES, 64, true, 77), .fanout = 32};
    struct fence *whole = simulate_fence(&run, (struct subtree){0, NODES}, 0);
    assert_int_equal(run.at_head, 32);
    assert_int_equal(run.depth, 3);
    assert_int_equal(whole->data.size, NODES * sizeof(uint32_t));
    static bool seen[NODES];
    for (size_t i = 0; i < NODES; i++) {
        uint32_t node;
        memcpy(&node, whole->data.data + i * sizeof node, sizeof node);
        assert_false(seen[node]);
        seen[node] = true;
    }
    assert_int_equal(run.layout.node_of[NODES * 64 - 1], NODES - 1);
    fence_destroy(whole);
    layout_release(&run.layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_share_out_their_parents_tree_nodes),
        cmocka_unit_test(the_head_is_tree_node_0_wherever_it_stands),
        cmocka_unit_test(the_process_mapping_spells_out_every_rank),
        cmocka_unit_test(fences_of_the_same_ranks_complete_in_order),
        cmocka_unit_test(a_million_ranks_meet_with_32_messages_at_the_head),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
