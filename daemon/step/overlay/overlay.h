/* This step's place in the tree: the links to its parent and children, and what follows when one is
 * lost. The links outlast a job, so a second launch on the same hosts dials nobody. wiring.c gives
 * the tree its shape, and pulse.c watches it. */
#pragma once

#include "daemon/step/overlay/peer.h"
#include "proto/step/layout.h"

struct tree_handler {
    /* `from` is a child's number or ROUTE_UP. */
    void (*arrived)(void *arg, int from, const struct arrival *arrival);
    /* The failure has been sent up. */
    void (*child_lost)(void *arg, uint32_t child);
    void (*parent_lost)(void *arg);
    /* A few times a second, during a launch. */
    void (*ticked)(void *arg);
    void *arg;
};

struct tree_child {
    struct tree *tree;
    struct subtree range;
    struct link *link; /* NULL once it is lost */
    char *host;
    char *contact;
    bool awaited;       /* somebody is kept waiting for it */
    bool is_overdue;    /* the CLI has been told of its silence */
    struct buffer late; /* of uint32_t: whom it says that it waits for */
};

struct tree {
    struct tree_handler handler;
    struct link *parent;
    struct subtree range;
    uint32_t fanout;
    uint32_t window;       /* our credit with the parent */
    uint32_t child_window; /* each child's with us */
    struct tree_child *children;
    uint32_t child_count;
    bool awaited; /* for this step's own ranks */

    struct packet *overlay; /* the one that the links were made for */
    uint32_t unwired;
    uint32_t port;
    int port_lock;

    bool busy; /* from a wiring or a job until its finish */
    bool children_busy;
    uint32_t idle_timeout_ms;
    uint32_t tick_ms;
    bool was_suspended; /* the Slurm job, when that was last asked */
    int64_t pulsed_at;
    struct alarm *ticker;
};

void tree_init(struct tree *tree, const struct tree_handler *handler);
void tree_take_parent(struct tree *tree, int stream);

/* The child's `tree` is set, and it has no link. */
void tree_dial(struct tree_child *child, const Step__TreeNode *tree_node);
/* These two close links without a word to anybody. */
void tree_release_child(struct tree_child *child);
void tree_drop_children(struct tree *tree);
/* These two also tell the handler. */
void tree_lose_child(struct tree_child *child, const char *cause);
void tree_lose_parent(struct tree *tree);

/* Starts the ticks. */
void tree_become_busy(struct tree *tree);
/* From now on the children are pulsed, and must not be silent. */
void tree_make_children_busy(struct tree *tree);
/* Does both, and passes the message on to the children. */
void tree_engage(struct tree *tree, const struct arrival *arrival);
/* Tells the children that the launch is over, and stops watching them. */
void tree_finish(struct tree *tree);

void tree_send_up(struct tree *tree, const Step__Message *message);
void tree_send_down(struct tree *tree, const Step__Message *message);
void tree_pass_down(struct tree *tree, const struct arrival *arrival);
/* `way` is a child's number or ROUTE_UP. */
struct link *tree_link(const struct tree *tree, int way);
/* A failure at this station. It points to `text`. */
Step__Failure tree_failure(const struct tree *tree, Step__Fault fault, int status,
                           const char *text);
void tree_send_failure(struct tree *tree, int status, const char *text);
