#include "daemon/step/wiring.h"

#include <string.h>

#include "daemon/step/overlay/heartbeat.h"
#include "proto/step/validate.h"
#include "proto/util/port.h"
#include "proto/util/program.h"

enum {
    /* Output that all children together may have waiting here. */
    CHILDREN_WINDOW = 2 * 1024 * 1024,
    LARGEST_WINDOW = 512 * 1024,
};

static void answer_if_wired(struct tree *tree)
{
    if (tree->unwired)
        return;
    Step__Wired wired = STEP__WIRED__INIT;
    wired.port = tree->port;
    tree_send_up(tree, STEP_MESSAGE(WIRED, wired, &wired));
}

void overlay_take_answer(struct tree_child *child, const Step__Wired *wired)
{
    if (!child->awaited || !child->tree->unwired)
        return;
    child->awaited = false;
    buffer_release(&child->late);
    if (wired->port)
        child->tree->port = wired->port;
    child->tree->unwired--;
    answer_if_wired(child->tree);
}

static void wire_child(struct tree *tree, uint32_t number, const Step__Overlay *overlay)
{
    struct tree_child *child = &tree->children[number];
    Step__Overlay part = *overlay;
    struct subtree range = subtree_child(tree->range, tree->fanout, number);
    part.first = range.first;
    part.tree_nodes += range.first - tree->range.first;
    part.n_tree_nodes = range.count;
    part.window = tree->child_window;

    if (!child->link || strcmp(child->contact, part.tree_nodes[0]->contact) != 0 ||
        strcmp(child->host, part.tree_nodes[0]->host) != 0)
        tree_release_child(child);
    child->tree = tree;
    child->range = range;
    child->awaited = true;
    if (!child->link)
        tree_dial(child, part.tree_nodes[0]);
    link_send(child->link, STEP_MESSAGE(OVERLAY, overlay, &part));
}

static void wire_children(struct tree *tree, const Step__Overlay *overlay)
{
    uint32_t count = subtree_children(tree->range, tree->fanout);
    if (count != tree->child_count) {
        tree_drop_children(tree);
        tree->children = xcalloc(count, sizeof *tree->children);
        tree->child_count = count;
    }
    uint32_t share = CHILDREN_WINDOW / (count ? count : 1);
    tree->child_window = share < LARGEST_WINDOW ? share : LARGEST_WINDOW;
    tree->unwired = count;
    tree_make_children_busy(tree);
    for (uint32_t i = 0; i < count; i++)
        wire_child(tree, i, overlay);
}

static bool is_wired_so(const struct tree *tree, const struct arrival *arrival)
{
    const Step__Overlay *overlay = arrival->message->overlay;
    uint32_t offset = overlay->port_tree_node - overlay->first;
    if (overlay->wants_port && offset > 0 && offset < overlay->n_tree_nodes)
        return false;
    return tree->overlay && tree->overlay->size == arrival->frame_size &&
           memcmp(tree->overlay->data, arrival->frame, arrival->frame_size) == 0;
}

static int wire(struct tree *tree, const struct arrival *arrival, struct error *error)
{
    const Step__Overlay *overlay = arrival->message->overlay;
    if (tree->busy)
        return error_set(error, "a step was asked for a second launch during its first");
    if (validate_overlay(overlay, error) < 0)
        return -1;
    tree->range = (struct subtree){overlay->first, (uint32_t)overlay->n_tree_nodes};
    tree->fanout = overlay->fanout;
    tree->window = overlay->window;
    heartbeat_set_timeout(tree, overlay->idle_timeout_ms);
    tree_become_busy(tree);
    if (overlay->wants_port && overlay->port_tree_node == overlay->first) {
        int port = port_reserve(&tree->port_lock, error);
        if (port < 0)
            return error_set(error, "%s: %s", overlay->tree_nodes[0]->host, error->text);
        tree->port = (uint32_t)port;
    }
    if (!is_wired_so(tree, arrival)) {
        wire_children(tree, overlay);
        packet_release(tree->overlay);
        tree->overlay = check_oom(packet_copy(arrival->frame, arrival->frame_size));
    }
    answer_if_wired(tree);
    return 0;
}

void overlay_take(struct tree *tree, const struct arrival *arrival)
{
    struct error error;
    if (wire(tree, arrival, &error) < 0)
        tree_send_failure(tree, EXIT_OWN_FAILURE, error.text);
}
