/* A step never dials by itself. For each child it hands one end of a socket pair to its daemon,
 * which joins that to a step on the child's host. */
#include "daemon/step/overlay/overlay.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "proto/step/control_socket.h"
#include "proto/step/validate.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/wire/local.h"

enum {
    /* Bytes of output that may be waiting here: from all children together, and from any one. */
    MAX_CHILDREN_WINDOW = 2 * 1024 * 1024,
    MAX_CHILD_WINDOW = 512 * 1024,

    MIN_TICKS_PER_TIMEOUT = 8,
    MAX_TICK_MS = 1000,
};

bool overlay_is_root(const struct overlay *overlay)
{
    return overlay->range.first == 0;
}

void overlay_send_up(struct overlay *overlay, const Step__Message *message)
{
    peer_send(overlay->parent, message);
}

void overlay_send(struct overlay *overlay, int to, const Step__Message *message)
{
    peer_send(to == ROUTE_UP ? overlay->parent : overlay->children[to].peer, message);
}

/* Takes the packet. */
static void send_to_children(struct overlay *overlay, struct packet *packet)
{
    for (uint32_t i = 0; i < overlay->child_count; i++)
        peer_send_packet(overlay->children[i].peer, packet);
    packet_release(packet);
}

void overlay_send_down(struct overlay *overlay, const Step__Message *message)
{
    send_to_children(overlay, check_oom(packet_pack(message)));
}

void overlay_pass_down(struct overlay *overlay, const struct channel_message *received)
{
    if (overlay->child_count)
        send_to_children(overlay, check_oom(packet_copy(received->frame, received->frame_size)));
}

Step__Failure overlay_make_failure(const struct overlay *overlay, Step__Fault fault, int status,
                                   const char *text)
{
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.fault = fault;
    failure.status = (uint32_t)status;
    failure.text = (char *)text;
    failure.tree_node = overlay->range.first;
    return failure;
}

void overlay_send_failure(struct overlay *overlay, const char *text)
{
    Step__Failure failure =
        overlay_make_failure(overlay, STEP__FAULT__FAULT_OTHER, EXIT_OWN_FAILURE, text);
    overlay_send_up(overlay, STEP_MESSAGE(FAILURE, failure, &failure));
}

static void forget_shape(struct overlay *overlay)
{
    packet_release(overlay->built_for);
    overlay->built_for = NULL;
}

static void release_child(struct overlay_child *child)
{
    peer_close(child->peer);
    free(child->host);
    free(child->contact);
    buffer_release(&child->late_nodes);
    *child = (struct overlay_child){0};
}

static void drop_children(struct overlay *overlay)
{
    for (uint32_t i = 0; i < overlay->child_count; i++)
        release_child(&overlay->children[i]);
    free(overlay->children);
    overlay->children = NULL;
    overlay->child_count = 0;
    forget_shape(overlay);
}

void overlay_lose_parent(struct overlay *overlay)
{
    peer_close(overlay->parent);
    overlay->parent = NULL;
    /* The root's parent is the CLI, which comes and goes, so the root keeps a finished tree. */
    if (!overlay_is_root(overlay) || overlay->unready)
        drop_children(overlay);
    overlay->unready = 0;
    overlay->handler.on_parent_lost(overlay->handler.arg);
}

static void report_lost_child(const struct overlay_child *child, const char *cause)
{
    struct error error;
    error_set(&error, "lost %s: %s", child->host, cause);
    Step__Failure failure = overlay_make_failure(child->overlay, STEP__FAULT__FAULT_OTHER,
                                                 EXIT_OWN_FAILURE, error.text);
    failure.lost = true;
    failure.tree_node = child->range.first;
    overlay_send_up(child->overlay, STEP_MESSAGE(FAILURE, failure, &failure));
}

void overlay_lose_child(struct overlay_child *child, const char *cause)
{
    struct overlay *overlay = child->overlay;
    if (!overlay->in_launch) {
        /* Between launches the whole tree comes apart, and the next launch builds it anew. */
        drop_children(overlay);
        if (!overlay_is_root(overlay) && overlay->parent)
            overlay_lose_parent(overlay);
        return;
    }
    peer_close(child->peer);
    child->peer = NULL;
    child->is_awaited = false;
    forget_shape(overlay);
    report_lost_child(child, cause);
    overlay->handler.on_child_lost(overlay->handler.arg, (uint32_t)(child - overlay->children));
}

static void on_child_message(void *arg, const struct channel_message *received)
{
    struct overlay_child *child = arg;
    struct overlay *overlay = child->overlay;
    if (received->message->body_case == STEP__MESSAGE__BODY_REFUSED) {
        overlay_lose_child(child, received->message->refused);
        return;
    }
    overlay->handler.on_message(overlay->handler.arg, (int)(child - overlay->children), received);
}

static void on_child_broken(void *child, const char *cause)
{
    overlay_lose_child(child, cause ? cause : "its rankenvd or rankenv-step has gone");
}

static void connect_child(struct overlay_child *child, const Step__TreeNode *node)
{
    static const struct peer_handler handler = {on_child_message, on_child_broken};
    child->host = xstrdup(node->host);
    child->contact = xstrdup(node->contact);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        overlay_lose_child(child, "its parent is out of descriptors; lower --fanout");
        return;
    }
    /* If this fails, nobody holds the other end, and the peer is found broken. */
    control_socket_send(child->overlay->control_socket, CONTROL_SOCKET_DIAL, ends[1],
                        node->contact);
    close(ends[1]);
    child->peer = peer_open(ends[0], &handler, child);
}

static void on_parent_message(void *arg, const struct channel_message *received)
{
    struct overlay *overlay = arg;
    overlay->handler.on_message(overlay->handler.arg, ROUTE_UP, received);
}

static void on_parent_broken(void *overlay, const char *cause)
{
    overlay_lose_parent(overlay);
}

void overlay_attach_parent(struct overlay *overlay, int stream)
{
    static const struct peer_handler handler = {on_parent_message, on_parent_broken};
    overlay->parent = peer_open(stream, &handler, overlay);
}

void overlay_set_timeout(struct overlay *overlay, uint32_t idle_timeout_ms)
{
    uint32_t tick_ms = idle_timeout_ms / MIN_TICKS_PER_TIMEOUT;
    overlay->idle_timeout_ms = idle_timeout_ms;
    overlay->tick_ms = tick_ms < MAX_TICK_MS ? tick_ms : MAX_TICK_MS;
}

static void on_tick_timer(void *arg)
{
    struct overlay *overlay = arg;
    loop_timer_start(overlay->tick_timer, overlay->tick_ms);
    overlay->handler.on_tick(overlay->handler.arg);
}

static void enter_launch(struct overlay *overlay)
{
    if (overlay->in_launch)
        return;
    overlay->in_launch = true;
    overlay->heartbeat_sent_ms = io_now_ms();
    loop_timer_start(overlay->tick_timer, overlay->tick_ms);
}

static void start_watching_children(struct overlay *overlay)
{
    if (overlay->children_in_launch)
        return;
    overlay->children_in_launch = true;
    for (uint32_t i = 0; i < overlay->child_count; i++)
        peer_reset_idle(overlay->children[i].peer);
}

void overlay_engage_children(struct overlay *overlay, const struct channel_message *received)
{
    enter_launch(overlay);
    start_watching_children(overlay);
    overlay_pass_down(overlay, received);
}

static void release_port(struct overlay *overlay)
{
    if (overlay->port_lock >= 0)
        close(overlay->port_lock);
    overlay->port_lock = -1;
    overlay->port = 0;
}

void overlay_finish(struct overlay *overlay)
{
    if (overlay->children_in_launch)
        overlay_send_down(overlay, STEP_MESSAGE(FINISH, finish, true));
    for (uint32_t i = 0; i < overlay->child_count; i++) {
        struct overlay_child *child = &overlay->children[i];
        child->is_awaited = false;
        child->is_overdue = false;
        buffer_release(&child->late_nodes);
    }
    release_port(overlay);
    overlay->in_launch = false;
    overlay->children_in_launch = false;
    overlay->awaits_own_ranks = false;
    overlay->was_suspended = false;
    loop_timer_stop(overlay->tick_timer);
}

static void answer_if_ready(struct overlay *overlay)
{
    if (overlay->unready)
        return;
    Step__OverlayReady overlay_ready = STEP__OVERLAY_READY__INIT;
    overlay_ready.port = overlay->port;
    if (overlay->folder)
        overlay_ready.folder = (char *)overlay->folder;
    overlay_send_up(overlay, STEP_MESSAGE(OVERLAY_READY, overlay_ready, &overlay_ready));
}

void overlay_handle_ready(struct overlay_child *child, const Step__OverlayReady *overlay_ready)
{
    struct overlay *overlay = child->overlay;
    if (!child->is_awaited || !overlay->unready)
        return;
    child->is_awaited = false;
    buffer_release(&child->late_nodes);
    if (overlay_ready->port)
        overlay->port = overlay_ready->port;
    overlay->unready--;
    answer_if_ready(overlay);
}

static bool child_leads_to(const struct overlay_child *child, const Step__TreeNode *node)
{
    return child->peer && strcmp(child->contact, node->contact) == 0 &&
           strcmp(child->host, node->host) == 0;
}

/* Sends the child its part of `shape`, over a new connection unless the old one will do. */
static void build_child(struct overlay *overlay, uint32_t index, const Step__Overlay *shape)
{
    struct overlay_child *child = &overlay->children[index];
    struct subtree range = subtree_child(overlay->range, overlay->fanout, index);
    Step__Overlay part = *shape;
    part.first = range.first;
    part.tree_nodes += range.first - overlay->range.first;
    part.n_tree_nodes = range.count;
    part.window = overlay->child_window;

    if (!child_leads_to(child, part.tree_nodes[0]))
        release_child(child);
    child->overlay = overlay;
    child->range = range;
    child->is_awaited = true;
    if (!child->peer)
        connect_child(child, part.tree_nodes[0]);
    peer_send(child->peer, STEP_MESSAGE(OVERLAY, overlay, &part));
}

static void build_children(struct overlay *overlay, const Step__Overlay *shape)
{
    uint32_t count = subtree_children(overlay->range, overlay->fanout);
    if (count != overlay->child_count) {
        drop_children(overlay);
        overlay->children = xcalloc(count, sizeof *overlay->children);
        overlay->child_count = count;
    }
    overlay->child_window = MAX_CHILD_WINDOW;
    if (count > MAX_CHILDREN_WINDOW / MAX_CHILD_WINDOW)
        overlay->child_window = MAX_CHILDREN_WINDOW / count;
    overlay->unready = count;
    start_watching_children(overlay);
    for (uint32_t i = 0; i < count; i++)
        build_child(overlay, i, shape);
}

static bool can_reuse_children(const struct overlay *overlay,
                               const struct channel_message *received)
{
    /* A port is reserved afresh for each launch, so a step below that is to do so must be asked. */
    const Step__Overlay *shape = received->message->overlay;
    uint32_t port_offset = shape->port_tree_node - shape->first;
    if (shape->wants_port && port_offset > 0 && port_offset < shape->n_tree_nodes)
        return false;
    const struct packet *last = overlay->built_for;
    return last && last->size == received->frame_size &&
           memcmp(last->data, received->frame, last->size) == 0;
}

static int build_subtree(struct overlay *overlay, const struct channel_message *received,
                         struct error *error)
{
    const Step__Overlay *shape = received->message->overlay;
    if (overlay->in_launch)
        return error_set(error, "a step was asked for a second launch during its first");
    if (validate_overlay(shape, error) < 0)
        return -1;
    overlay->range = (struct subtree){shape->first, (uint32_t)shape->n_tree_nodes};
    overlay->fanout = shape->fanout;
    overlay->window = shape->window;
    overlay_set_timeout(overlay, shape->idle_timeout_ms);
    enter_launch(overlay);
    if (shape->wants_port && shape->port_tree_node == shape->first) {
        int port = local_reserve_port(&overlay->port_lock, error);
        if (port < 0)
            return error_prefix(error, "%s: ", shape->tree_nodes[0]->host);
        overlay->port = (uint32_t)port;
    }
    if (!can_reuse_children(overlay, received)) {
        build_children(overlay, shape);
        forget_shape(overlay);
        overlay->built_for = check_oom(packet_copy(received->frame, received->frame_size));
    }
    answer_if_ready(overlay);
    return 0;
}

void overlay_build(struct overlay *overlay, const struct channel_message *received)
{
    struct error error;
    if (build_subtree(overlay, received, &error) < 0)
        overlay_send_failure(overlay, error.text);
}

void overlay_init(struct overlay *overlay, int control_socket,
                  const struct overlay_handler *handler)
{
    *overlay =
        (struct overlay){.handler = *handler, .control_socket = control_socket, .port_lock = -1};
    overlay->tick_timer = loop_timer_create(on_tick_timer, overlay);
}

void overlay_release(struct overlay *overlay)
{
    peer_close(overlay->parent);
    drop_children(overlay);
    release_port(overlay);
    loop_timer_destroy(overlay->tick_timer);
}
