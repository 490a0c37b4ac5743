/* Until the tree is ready only one descriptor is awaited, and signals should end us as usual, so
 * this blocks in poll and needs no event loop. If a daemon that was running turns out to be dead,
 * the whole setup is tried once more without it. */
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
#include "client/cli/launch/session.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    DAEMONS_EXIT_TIMEOUT_MS = 3000,
    /* A dead daemon is replaced only if it was noticed within this part of the idle timeout.
     * After that, a second try could overrun --node-timeout. */
    RETRY_WINDOW_DIVISOR = 8,
};

enum setup_result {
    SETUP_PENDING,
    SETUP_DONE,
    SETUP_FAILED,
    SETUP_NODE_LOST, /* a failure that replacing a dead daemon may cure */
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
    console_show_progress(&awaited, what);
    hosts_release(&awaited);
}

uint32_t root_head_node(const struct hosts *hosts, const struct node_options *node_options)
{
    uint32_t none = (uint32_t)hosts->count;
    if (node_options->stays_in_task)
        return 0;
    /* This process may be in no step at all, and must then not be any rank's ancestor. */
    if (node_options_head_is_outside(node_options))
        return none;
    for (uint32_t node = 0; node < hosts->count; node++)
        if (hosts_is_this_machine(hosts->items[node].name))
            return node;
    return none;
}

static int start_own_step(struct root *root, struct error *error)
{
    struct env *env = check_oom(env_copy(head_launcher_env()));
    root->step_control_socket =
        control_socket_start_step(check_oom(env_array(env)), &root->step_pid, error);
    env_destroy(env);
    if (root->step_control_socket < 0)
        return -1;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, "can't make a socket: %s", strerror(errno));
    control_socket_send(root->step_control_socket, CONTROL_SOCKET_SERVE, ends[1], NULL);
    close(ends[1]);
    root->channel.fd = ends[0];
    return 0;
}

static int connect_root_step(struct root *root, const struct node_options *node_options,
                             struct daemons *daemons, struct error *error)
{
    if (node_options->stays_in_task)
        return start_own_step(root, error);
    /* A launch on this machine alone needs no daemon, and uses one only for its ready step. */
    if (layout_tree_nodes(&root->layout) == 1 && !daemons_are_up(daemons))
        return start_own_step(root, error);
    root->channel.fd = daemons_open_step(daemons, error);
    return root->channel.fd < 0 ? -1 : 0;
}

static void log_startup(const struct root *root, const struct root_request *request,
                        const struct hosts *missing)
{
    struct buffer names = {0};
    hosts_fold(missing, &names);
    if (missing->count && node_options_linger_ms(request->node_options))
        log_error("starting daemons on %s by srun, unless an earlier launch has left them",
                  buffer_text(&names));
    else if (missing->count)
        log_error("starting daemons on %s by %s; rankenv up would keep them", buffer_text(&names),
                  node_options_starter(request->node_options));
    else if (root->step_pid)
        log_error("starting a step on this machine");
    else
        log_error("using the daemons that are up");
    buffer_release(&names);
}

static void send_overlay(struct root *root, const struct root_request *request,
                         const struct daemons *daemons)
{
    char here[HOST_SIZE];
    local_host(here);
    uint32_t count = layout_tree_nodes(&root->layout);
    Step__TreeNode *tree_nodes = xcalloc(count, sizeof *tree_nodes);
    Step__TreeNode **pointers = xcalloc(count, sizeof(Step__TreeNode *));
    for (uint32_t i = 0; i < count; i++) {
        step__tree_node__init(&tree_nodes[i]);
        pointers[i] = &tree_nodes[i];
    }
    tree_nodes[0].host = here;
    for (uint32_t i = 1; i < count; i++) {
        const char *host = root->hosts->items[layout_node_of_tree_node(&root->layout, i)].name;
        tree_nodes[i].host = (char *)host;
        tree_nodes[i].contact = (char *)daemons_contact(daemons, host);
    }

    Step__Overlay overlay = STEP__OVERLAY__INIT;
    overlay.tree_nodes = pointers;
    overlay.n_tree_nodes = count;
    overlay.fanout = node_options_fanout(request->node_options, daemons->fanout);
    overlay.idle_timeout_ms = node_options_idle_timeout_ms(request->node_options);
    overlay.window = SESSION_OUTPUT_WINDOW;
    overlay.wants_port = request->wants_port;
    overlay.port_tree_node = layout_tree_node_of_node(&root->layout, 0);
    root_send(root, STEP_MESSAGE(OVERLAY, overlay, &overlay));
    free(pointers);
    free(tree_nodes);
}

/* Gets a root step and a daemon on every other host, and asks the root step to connect them.
 * `reuses_daemons` says whether any of those daemons may have been running already. */
static int start_tree(struct root *root, const struct root_request *request, bool *reuses_daemons,
                      struct error *error)
{
    struct daemons daemons = {0};
    struct hosts missing = {0};
    int result = -1;
    if (connect_root_step(root, request->node_options, &daemons, error) < 0)
        goto out;
    if (request->borrowed)
        daemons_copy(&daemons, request->borrowed, root->hosts);
    if (daemons_list_missing(&daemons, root->hosts, root->layout.head_node, &missing, error) < 0)
        goto out;
    if (request->verbose)
        log_startup(root, request, &missing);
    if (missing.count) {
        root->bootstrap_socket =
            daemons_bootstrap(&daemons, &missing, request->node_options, false, error);
        if (root->bootstrap_socket < 0)
            goto out;
        daemons_copy(&root->started, &daemons, &missing);
        root->daemons_linger = node_options_linger_ms(request->node_options) > 0;
    }
    send_overlay(root, request, &daemons);
    *reuses_daemons = root->daemons_linger || missing.count + 1 != layout_tree_nodes(&root->layout);
    result = 0;
out:
    hosts_release(&missing);
    daemons_release(&daemons);
    return result;
}

/* Tells every node where rank 0's step listens, so that each can try its addresses. */
static void broadcast_offer(struct root *root, const Step__Offer *received)
{
    Step__Offer offer = *received;
    offer.probers = root->layout.nodes - 1;
    offer.head_has_ranks = root->layout.head_node < root->layout.nodes;
    root_send(root, STEP_MESSAGE(OFFER, offer, &offer));
}

static enum setup_result handle_setup_message(struct root *root, const Step__Message *message,
                                              struct error *error)
{
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_OVERLAY_READY:
        root->port = message->overlay_ready->port;
        text_copy(root->folder, sizeof root->folder, message->overlay_ready->folder);
        return SETUP_DONE;
    case STEP__MESSAGE__BODY_OFFER:
        broadcast_offer(root, message->offer);
        return SETUP_PENDING;
    case STEP__MESSAGE__BODY_ROOT_ADDR:
        text_copy(root->address, sizeof root->address, message->root_addr);
        return SETUP_DONE;
    case STEP__MESSAGE__BODY_HEARTBEAT:
        root_show_awaited(root, message->heartbeat, "answer");
        return SETUP_PENDING;
    case STEP__MESSAGE__BODY_REFUSED:
        error_set(error, "%s", message->refused);
        return SETUP_FAILED;
    case STEP__MESSAGE__BODY_FAILURE:
        error_set(error, "%s", message->failure->text);
        return message->failure->lost ? SETUP_NODE_LOST : SETUP_FAILED;
    default:
        return SETUP_PENDING;
    }
}

/* Blocks until a message has come, and meanwhile writes what is queued. Returns 0 or -1. */
static int receive_message(struct channel *channel, struct arena *arena,
                           struct channel_message *received, struct error *error)
{
    for (;;) {
        int found = channel_next(channel, arena, received, error);
        if (found != 0)
            return found < 0 ? -1 : 0;
        struct pollfd ready = {.fd = channel->fd, .events = POLLIN};
        if (channel_flush(channel))
            ready.events |= POLLOUT;
        poll(&ready, 1, -1);
        if (channel_read(channel) < 0) {
            root_explain_loss(error);
            return -1;
        }
    }
}

/* There is no timeout here, because the steps time each other and report a silent node. */
static enum setup_result await_answer(struct root *root, struct error *error)
{
    enum setup_result result = SETUP_PENDING;
    while (result == SETUP_PENDING) {
        struct arena arena = {0};
        struct channel_message received;
        if (receive_message(&root->channel, &arena, &received, error) < 0)
            result = SETUP_FAILED;
        else
            result = handle_setup_message(root, received.message, error);
        arena_release(&arena);
    }
    console_hide_progress();
    return result;
}

/* Returns SETUP_NODE_LOST only if another try is worthwhile. */
static enum setup_result try_setup(struct root *root, const struct root_request *request,
                                   struct error *error)
{
    bool reuses_daemons = false;
    if (start_tree(root, request, &reuses_daemons, error) < 0)
        return SETUP_FAILED;

    int64_t retry_until =
        io_now_ms() + node_options_idle_timeout_ms(request->node_options) / RETRY_WINDOW_DIVISOR;
    enum setup_result result = await_answer(root, error);
    if (result == SETUP_DONE && request->wants_address) {
        root_send(root, STEP_MESSAGE(LISTEN, listen, layout_tree_node_of_node(&root->layout, 0)));
        result = await_answer(root, error);
    }
    if (result == SETUP_NODE_LOST && (!reuses_daemons || io_now_ms() > retry_until))
        return SETUP_FAILED;
    return result;
}

int root_open(struct root *root, const struct root_request *request, struct error *error)
{
    *root = (struct root){
        .channel.fd = -1,
        .hosts = request->hosts,
        .layout.nodes = (uint32_t)request->hosts->count,
        .layout.head_node = root_head_node(request->hosts, request->node_options),
        .bootstrap_socket = -1,
        .step_control_socket = -1,
    };
    enum setup_result result = try_setup(root, request, error);
    if (result == SETUP_NODE_LOST) {
        root_close(root);
        struct daemons survivors = {0};
        if (daemons_drop_dead(&survivors, error) == 0)
            result = try_setup(root, request, error);
        daemons_release(&survivors);
    }
    return result == SETUP_DONE ? 0 : -1;
}

/* If the Slurm job ended right after us, a step of daemons that still ran would be recorded as
 * cancelled. So they are told to exit, and we wait until they have. */
static void await_daemons_exit(int bootstrap_socket)
{
    shutdown(bootstrap_socket, SHUT_WR);
    poll(&(struct pollfd){.fd = bootstrap_socket, .events = POLLRDHUP}, 1, DAEMONS_EXIT_TIMEOUT_MS);
}

static void reap_own_step(pid_t pid)
{
    int wait_status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &wait_status, 0));
    /* A step that was killed has left its folder behind. */
    if (WIFSIGNALED(wait_status))
        session_folder_remove_abandoned();
}

void root_close(struct root *root)
{
    channel_release(&root->channel);
    daemons_release(&root->started);
    if (root->bootstrap_socket >= 0) {
        /* Lingering daemons that may have failed must be given up before anyone asks again. */
        if (root->daemons_linger && root->ended_cleanly)
            send(root->bootstrap_socket, "", 1, MSG_NOSIGNAL);
        else if (root->daemons_linger || root->ended_cleanly)
            await_daemons_exit(root->bootstrap_socket);
        close(root->bootstrap_socket);
    }
    if (root->step_control_socket >= 0)
        close(root->step_control_socket);
    if (root->step_pid > 0)
        reap_own_step(root->step_pid);
    root->bootstrap_socket = -1;
    root->step_control_socket = -1;
    root->step_pid = 0;
}
