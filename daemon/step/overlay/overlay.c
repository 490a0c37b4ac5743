#include "daemon/step/overlay/overlay.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "proto/step/control_socket.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

struct link *tree_link(const struct tree *tree, int way)
{
    return way == ROUTE_UP ? tree->parent : tree->children[way].link;
}

void tree_send_up(struct tree *tree, const Step__Message *message)
{
    link_send(tree->parent, message);
}

static void send_to_children(struct tree *tree, struct packet *packet)
{
    for (uint32_t i = 0; i < tree->child_count; i++)
        link_send_packet(tree->children[i].link, packet);
    packet_release(packet);
}

void tree_send_down(struct tree *tree, const Step__Message *message)
{
    send_to_children(tree, check_oom(packet_pack(message)));
}

void tree_pass_down(struct tree *tree, const struct arrival *arrival)
{
    if (tree->child_count)
        send_to_children(tree, check_oom(packet_copy(arrival->frame, arrival->frame_size)));
}

Step__Failure tree_failure(const struct tree *tree, Step__Fault fault, int status, const char *text)
{
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.fault = fault;
    failure.status = (uint32_t)status;
    failure.text = (char *)text;
    failure.tree_node = tree->range.first;
    return failure;
}

static void report(struct tree *tree, int status, const char *text, const struct tree_child *lost)
{
    Step__Failure failure = tree_failure(tree, STEP__FAULT__FAULT_OTHER, status, text);
    if (lost) {
        failure.lost = true;
        failure.tree_node = lost->range.first;
    }
    tree_send_up(tree, STEP_MESSAGE(FAILURE, failure, &failure));
}

void tree_send_failure(struct tree *tree, int status, const char *text)
{
    report(tree, status, text, NULL);
}

static void forget_overlay(struct tree *tree)
{
    packet_release(tree->overlay);
    tree->overlay = NULL;
}

void tree_release_child(struct tree_child *child)
{
    link_close(child->link);
    free(child->host);
    free(child->contact);
    buffer_release(&child->late);
    *child = (struct tree_child){0};
}

void tree_drop_children(struct tree *tree)
{
    for (uint32_t i = 0; i < tree->child_count; i++)
        tree_release_child(&tree->children[i]);
    free(tree->children);
    tree->children = NULL;
    tree->child_count = 0;
    forget_overlay(tree);
}

void tree_lose_parent(struct tree *tree)
{
    link_close(tree->parent);
    tree->parent = NULL;
    /* The root's parent is the CLI, which comes and goes. */
    if (tree->range.first != 0 || tree->unwired)
        tree_drop_children(tree);
    tree->unwired = 0;
    tree->handler.parent_lost(tree->handler.arg);
}

void tree_lose_child(struct tree_child *child, const char *cause)
{
    struct tree *tree = child->tree;
    if (!tree->busy) {
        /* Between launches the whole tree comes apart, and the next launch builds it anew. */
        tree_drop_children(tree);
        if (tree->range.first != 0 && tree->parent)
            tree_lose_parent(tree);
        return;
    }
    struct error error;
    error_set(&error, "lost %s: %s", child->host, cause);
    link_close(child->link);
    child->link = NULL;
    child->awaited = false;
    forget_overlay(tree);
    report(tree, EXIT_OWN_FAILURE, error.text, child);
    tree->handler.child_lost(tree->handler.arg, (uint32_t)(child - tree->children));
}

static void on_tick(void *arg)
{
    struct tree *tree = arg;
    alarm_set(tree->ticker, tree->tick_ms);
    tree->handler.ticked(tree->handler.arg);
}

void tree_become_busy(struct tree *tree)
{
    if (tree->busy)
        return;
    tree->busy = true;
    tree->pulsed_at = io_now_ms();
    alarm_set(tree->ticker, tree->tick_ms);
}

void tree_make_children_busy(struct tree *tree)
{
    for (uint32_t i = 0; !tree->children_busy && i < tree->child_count; i++)
        if (tree->children[i].link)
            link_forgive_silence(tree->children[i].link);
    tree->children_busy = true;
}

void tree_engage(struct tree *tree, const struct arrival *arrival)
{
    tree_become_busy(tree);
    tree_make_children_busy(tree);
    tree_pass_down(tree, arrival);
}

void tree_finish(struct tree *tree)
{
    if (tree->children_busy)
        tree_send_down(tree, STEP_MESSAGE(FINISH, finish, true));
    for (uint32_t i = 0; i < tree->child_count; i++) {
        tree->children[i].awaited = tree->children[i].is_overdue = false;
        buffer_release(&tree->children[i].late);
    }
    if (tree->port_lock >= 0)
        close(tree->port_lock);
    tree->port_lock = -1;
    tree->port = 0;
    tree->busy = tree->children_busy = tree->awaited = tree->was_suspended = false;
    alarm_cancel(tree->ticker);
}

static void from_child(void *arg, const struct arrival *arrival)
{
    struct tree_child *child = arg;
    struct tree *tree = child->tree;
    if (arrival->message->body_case == STEP__MESSAGE__BODY_REFUSED)
        tree_lose_child(child, arrival->message->refused);
    else
        tree->handler.arrived(tree->handler.arg, (int)(child - tree->children), arrival);
}

static void on_child_broke(void *arg, const char *cause)
{
    tree_lose_child(arg, cause ? cause : "its rankenvd or rankenv-step has gone");
}

void tree_dial(struct tree_child *child, const Step__TreeNode *tree_node)
{
    static const struct link_handler handler = {from_child, on_child_broke};
    child->host = xstrdup(tree_node->host);
    child->contact = xstrdup(tree_node->contact);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        tree_lose_child(child, "its parent is out of descriptors; lower --fanout");
        return;
    }
    /* If this fails the link is found broken. */
    control_socket_send(CONTROL_SOCKET_FD, CONTROL_SOCKET_DIAL, ends[1], tree_node->contact);
    close(ends[1]);
    child->link = link_open(ends[0], &handler, child);
}

static void from_parent(void *arg, const struct arrival *arrival)
{
    struct tree *tree = arg;
    tree->handler.arrived(tree->handler.arg, ROUTE_UP, arrival);
}

static void on_parent_broke(void *arg, const char *cause)
{
    tree_lose_parent(arg);
}

void tree_take_parent(struct tree *tree, int stream)
{
    static const struct link_handler handler = {from_parent, on_parent_broke};
    tree->parent = link_open(stream, &handler, tree);
}

void tree_init(struct tree *tree, const struct tree_handler *handler)
{
    *tree = (struct tree){.handler = *handler, .port_lock = -1};
    tree->ticker = alarm_create(on_tick, tree);
}
