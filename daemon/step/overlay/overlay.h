/* This step's place in the tree of steps: the connections to its parent and children, how they are
 * made, and what follows when one is lost. The root step's parent is the CLI.
 *
 * An Overlay message from the parent describes this step's subtree. The step connects to each
 * child, sends it its part, and answers OverlayReady once they all have. The connections outlast a
 * launch: those that already lead to the right daemons are kept, and an Overlay that is the same as
 * the last is answered without asking anybody. */
#pragma once

#include "daemon/step/overlay/peer.h"
#include "proto/step/layout.h"

struct overlay_handler {
    /* `from` is a child's index or ROUTE_UP. */
    void (*on_message)(void *arg, int from, const struct channel_message *received);
    /* Only during a launch. The failure has already been sent up. */
    void (*on_child_lost)(void *arg, uint32_t child);
    void (*on_parent_lost)(void *arg);
    /* Every `tick_ms`, during a launch. */
    void (*on_tick)(void *arg);
    void *arg;
};

struct overlay_child {
    struct overlay *overlay;
    struct subtree range;
    struct peer *peer; /* NULL once it is lost */
    char *host;
    char *contact;            /* of its daemon */
    bool is_awaited;          /* we are waiting for its OverlayReady, or for it to end */
    bool is_overdue;          /* the CLI has been told of its silence */
    struct buffer late_nodes; /* of uint32_t: the tree nodes that it says it is waiting for */
};

struct overlay {
    struct overlay_handler handler;
    int control_socket; /* to our daemon, which connects us to the children */
    const char *folder; /* the step's, which OverlayReady names; may be NULL */
    struct peer *parent;
    struct subtree range;
    uint32_t fanout;       /* 0 until the first Overlay */
    uint32_t window;       /* bytes of output that we may have in flight to the parent */
    uint32_t child_window; /* the same for each child, to us */
    struct overlay_child *children;
    uint32_t child_count;
    bool awaits_own_ranks; /* they were told to end, and have not yet */

    struct packet *built_for; /* the Overlay that the connections match, or NULL */
    uint32_t unready;         /* children that have yet to answer it */
    uint32_t port;            /* reserved for the launch somewhere in this subtree, or 0 */
    int port_lock;            /* holds the port, if this step reserved it; otherwise -1 */

    bool in_launch;          /* from an Overlay or a Job until overlay_finish */
    bool children_in_launch; /* they get our heartbeats, and must send their own */
    uint32_t idle_timeout_ms;
    uint32_t tick_ms;
    bool was_suspended; /* the Slurm job, when that was last asked */
    int64_t heartbeat_sent_ms;
    struct loop_timer *tick_timer;
};

/* Copies `handler`, and borrows `control_socket`. */
void overlay_init(struct overlay *overlay, int control_socket,
                  const struct overlay_handler *handler);
/* Closes every connection, without calling the handler. */
void overlay_release(struct overlay *overlay);
/* Takes `stream`. */
void overlay_attach_parent(struct overlay *overlay, int stream);
bool overlay_is_root(const struct overlay *overlay);

/* Acts on an Overlay from the parent. If that fails, a Failure is sent up. */
void overlay_build(struct overlay *overlay, const struct channel_message *received);
void overlay_handle_ready(struct overlay_child *child, const Step__OverlayReady *overlay_ready);
/* Sets how long a peer may stay silent, and with that how often the overlay ticks. */
void overlay_set_timeout(struct overlay *overlay, uint32_t idle_timeout_ms);
/* Passes a message down that makes the children part of the launch, if they weren't already. */
void overlay_engage_children(struct overlay *overlay, const struct channel_message *received);
/* Tells the children that the launch is over, and stops the ticks. */
void overlay_finish(struct overlay *overlay);

/* These close the connection and call the handler. Outside a launch, the loss of one child frees
 * all children. */
void overlay_lose_child(struct overlay_child *child, const char *cause);
void overlay_lose_parent(struct overlay *overlay);

/* What is sent to a lost peer is dropped. */
void overlay_send_up(struct overlay *overlay, const Step__Message *message);
void overlay_send_down(struct overlay *overlay, const Step__Message *message);
void overlay_pass_down(struct overlay *overlay, const struct channel_message *received);
/* `to` is a child's index or ROUTE_UP. */
void overlay_send(struct overlay *overlay, int to, const Step__Message *message);

/* Returns a failure at this tree node, which borrows `text`. */
Step__Failure overlay_make_failure(const struct overlay *overlay, Step__Fault fault, int status,
                                   const char *text);
/* Sends up a failure of rankenv's own. A job's failures go through job/first_error.h instead. */
void overlay_send_failure(struct overlay *overlay, const char *text);
