#include "client/cli/launch/root.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/launch/console.h"
#include "client/cli/launch/daemons.h"
#include "client/cli/launch/node_options.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    /* A warm daemon turned out to be gone, and soon enough that there is time to start another. */
    STALE = -2,
    PARTING_MS = 3000,
};

void root_send(struct root *root, const Step__Message *message)
{
    struct packet *packet = check_oom(packet_pack(message));
    check_oom_status(channel_queue(&root->channel, packet));
    packet_release(packet);
    channel_flush(&root->channel);
}

int root_explain_loss(struct error *error)
{
    char here[HOST_SIZE];
    local_host(here);
    return error_set(error, "lost %s: its rankenv-step has gone", here);
}

void root_show_awaited(const struct root *root, const Step__Heartbeat *heartbeat, const char *what)
{
    struct hosts awaited = {0};
    struct error ignored;
    for (size_t i = 0; i < heartbeat->n_awaited; i++) {
        uint32_t node = layout_node_of_tree_node(&root->layout, heartbeat->awaited[i]);
        if (node < root->layout.nodes)
            hosts_add(&awaited, root->hosts->items[node].name, 0, &ignored);
    }
    progress_show(&awaited, what);
    hosts_release(&awaited);
}

uint32_t root_head_node(const struct hosts *hosts, const struct node_options *node_options)
{
    if (node_options->stays_in_task)
        return 0;
    /* Under Slurm this process may be in no step at all, so it must not be any rank's ancestor. */
    uint32_t node = node_options_uses_srun(node_options) ? (uint32_t)hosts->count : 0;
    while (node < hosts->count && !hosts_is_this_machine(hosts->items[node].name))
        node++;
    return node;
}

static int start_own_step(struct root *root, struct error *error)
{
    int ends[2];
    struct env *plain = check_oom(env_copy(head_launcher_env()));
    root->step_control_socket =
        control_socket_start_step(check_oom(env_array(plain)), &root->step, error);
    env_destroy(plain);
    if (root->step_control_socket < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, "can't make a socket: %s", strerror(errno));
    control_socket_send(root->step_control_socket, CONTROL_SOCKET_SERVE, ends[1], NULL);
    close(ends[1]);
    root->channel.fd = ends[0];
    return 0;
}

/* A launch on this machine alone needs no daemon, and uses one only for its warm step. */
static int connect_root_step(struct root *root, const struct node_options *node_options,
                             struct directory *directory, struct error *error)
{
    if (node_options->stays_in_task)
        return start_own_step(root, error);
    if (layout_tree_nodes(&root->layout) == 1 && !daemons_are_up(directory))
        return start_own_step(root, error);
    root->channel.fd = daemons_ask(LAUNCH_MESSAGE(STEP, step, true), directory, error);
    return root->channel.fd < 0 ? -1 : 0;
}

static void say_plan(const struct root *root, const struct root_request *request,
                     const struct hosts *cold)
{
    struct buffer names = {0};
    hosts_fold(cold, &names);
    if (cold->count)
        log_error("starting daemons on %s by %s; rankenv up would keep them", buffer_text(&names),
                  node_options_uses_srun(request->node_options) ? "srun" : "ssh");
    else if (root->step)
        log_error("starting a step on this machine");
    else
        log_error("using the daemons that are up");
    buffer_release(&names);
}

/* Returns how many hosts had no daemon, or -1. */
static int64_t bootstrap_missing(struct root *root, const struct root_request *request,
                                 struct directory *directory, struct error *error)
{
    struct hosts cold = {0};
    int result =
        directory_list_missing(directory, root->hosts, root->layout.head_node, &cold, error);
    if (request->verbose)
        say_plan(root, request, &cold);
    if (result == 0 && cold.count)
        result = root->cold_control_socket =
            daemons_bootstrap(&cold, request->node_options, false, directory, error);
    int64_t count = (int64_t)cold.count;
    hosts_release(&cold);
    return result < 0 ? -1 : count;
}

static void send_overlay(struct root *root, const struct root_request *request,
                         const struct directory *directory)
{
    char here[HOST_SIZE];
    local_host(here);
    Step__Overlay overlay = STEP__OVERLAY__INIT;
    overlay.n_tree_nodes = layout_tree_nodes(&root->layout);
    overlay.tree_nodes = xcalloc(overlay.n_tree_nodes, sizeof(Step__TreeNode *));
    Step__TreeNode *tree_nodes = xcalloc(overlay.n_tree_nodes, sizeof *tree_nodes);
    for (uint32_t i = 0; i < overlay.n_tree_nodes; i++) {
        Step__TreeNode *tree_node = overlay.tree_nodes[i] = &tree_nodes[i];
        step__tree_node__init(tree_node);
        tree_node->host = here;
        if (i > 0) {
            tree_node->host =
                (char *)root->hosts->items[layout_node_of_tree_node(&root->layout, i)].name;
            tree_node->contact = (char *)directory_find(directory, tree_node->host);
        }
    }
    overlay.fanout = node_options_fanout(request->node_options, directory->fanout);
    overlay.idle_timeout_ms = node_options_idle_timeout_ms(request->node_options);
    overlay.window = ROOT_WINDOW;
    overlay.wants_port = request->wants_port;
    overlay.port_tree_node = layout_tree_node_of_node(&root->layout, 0);
    root_send(root, STEP_MESSAGE(OVERLAY, overlay, &overlay));
    free(overlay.tree_nodes);
    free(tree_nodes);
}

static void send_offer_to_all(struct root *root, const Step__Offer *made)
{
    Step__Offer offer = *made;
    offer.probers = root->layout.nodes - 1;
    offer.head_has_ranks = root->layout.head_node < root->layout.nodes;
    root_send(root, STEP_MESSAGE(OFFER, offer, &offer));
}

/* Returns 1 when the tree has answered, 0 to wait on, STALE or -1. */
static int hear(struct root *root, const Step__Message *message, struct error *error)
{
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_WIRED:
        root->port = message->wired->port;
        return 1;
    case STEP__MESSAGE__BODY_OFFER:
        send_offer_to_all(root, message->offer);
        return 0;
    case STEP__MESSAGE__BODY_ROOT_ADDR:
        text_copy(root->address, sizeof root->address, message->root_addr);
        return 1;
    case STEP__MESSAGE__BODY_HEARTBEAT:
        root_show_awaited(root, message->heartbeat, "answer");
        return 0;
    case STEP__MESSAGE__BODY_REFUSED:
        return error_set(error, "%s", message->refused);
    case STEP__MESSAGE__BODY_FAILURE:
        error_set(error, "%s", message->failure->text);
        return message->failure->lost ? STALE : -1;
    default:
        return 0;
    }
}

static int await_answer(struct root *root, struct error *error)
{
    struct channel *channel = &root->channel;
    int outcome = 0;
    while (outcome == 0) {
        struct arena arena = {0};
        struct arrival arrival;
        int found = channel_next(channel, &arena, &arrival, error);
        if (found != 0) {
            outcome = found < 0 ? -1 : hear(root, arrival.message, error);
        } else {
            struct pollfd ready = {channel->fd, POLLIN | (channel_flush(channel) ? POLLOUT : 0), 0};
            poll(&ready, 1, -1);
            if (channel_read(channel) < 0)
                outcome = root_explain_loss(error);
        }
        arena_release(&arena);
    }
    progress_hide();
    return outcome > 0 ? 0 : outcome;
}

static int attempt(struct root *root, const struct root_request *request, struct error *error)
{
    struct directory directory = {0};
    int64_t cold = connect_root_step(root, request->node_options, &directory, error) < 0
                       ? -1
                       : bootstrap_missing(root, request, &directory, error);
    if (cold >= 0)
        send_overlay(root, request, &directory);
    directory_release(&directory);
    int64_t began = io_now_ms();
    int outcome = cold < 0 ? -1 : await_answer(root, error);
    if (outcome == 0 && request->wants_address) {
        root_send(root, STEP_MESSAGE(LISTEN, listen, layout_tree_node_of_node(&root->layout, 0)));
        outcome = await_answer(root, error);
    }
    bool all_cold = cold + 1 == layout_tree_nodes(&root->layout);
    if (outcome == STALE &&
        (all_cold || io_now_ms() - began > node_options_idle_timeout_ms(request->node_options) / 8))
        return -1;
    return outcome;
}

static int drop_dead_daemons(struct error *error)
{
    struct directory directory = {0};
    int result = daemons_join(&(Wire__Membership)WIRE__MEMBERSHIP__INIT, &directory, error);
    directory_release(&directory);
    return result;
}

int root_open(struct root *root, const struct root_request *request, struct error *error)
{
    *root = (struct root){
        .channel.fd = -1,
        .hosts = request->hosts,
        .layout.nodes = (uint32_t)request->hosts->count,
        .layout.head_node = root_head_node(request->hosts, request->node_options),
        .cold_control_socket = -1,
        .step_control_socket = -1,
    };
    int outcome = attempt(root, request, error);
    if (outcome == STALE) {
        root_close(root);
        outcome = drop_dead_daemons(error) < 0 ? -1 : attempt(root, request, error);
    }
    return outcome < 0 ? -1 : 0;
}

/* If the job ended right after us, Slurm would count a step that was left as cancelled. */
static void await_cold_daemons(int control_socket)
{
    shutdown(control_socket, SHUT_WR);
    poll(&(struct pollfd){.fd = control_socket, .events = POLLRDHUP}, 1, PARTING_MS);
}

void root_close(struct root *root)
{
    channel_release(&root->channel);
    if (root->cold_control_socket >= 0 && root->is_whole)
        await_cold_daemons(root->cold_control_socket);
    if (root->cold_control_socket >= 0)
        close(root->cold_control_socket);
    if (root->step_control_socket >= 0)
        close(root->step_control_socket);
    int status = 0;
    if (root->step > 0)
        TEMP_FAILURE_RETRY(waitpid(root->step, &status, 0));
    if (WIFSIGNALED(status))
        session_folder_remove_abandoned();
    root->cold_control_socket = root->step_control_socket = -1;
    root->step = 0;
}
