/* This step's place in the tree: the links to its parent and children, how they are made, and the
 * pulses that show them alive. The links outlast a job, so a second launch on the same hosts dials
 * nobody. */
#pragma once

#include "daemon/step/link.h"
#include "proto/launch/layout.h"

struct tree_handler {
    /* All but wiring and pulses. `from` is a child's number or WAY_UP. */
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

    struct packet *wiring; /* the one that the links were made for */
    uint32_t unwired;
    uint32_t port;
    int port_lock;

    bool busy; /* from a wiring or a job until its finish */
    bool children_busy;
    uint32_t silence_ms;
    int64_t pulsed_at;
    struct alarm *ticker;
};

void tree_init(struct tree *tree, const struct tree_handler *handler);
void tree_take_parent(struct tree *tree, int stream);
void tree_drop_children(struct tree *tree);

void tree_begin_job(struct tree *tree, const struct arrival *job);
/* Tells the children that the launch is over, and stops watching them. */
void tree_finish(struct tree *tree);
/* For long work that keeps the loop from turning. */
void tree_stay_alive(struct tree *tree);

void tree_send_up(struct tree *tree, const Step__Message *message);
void tree_pass_down(struct tree *tree, const struct arrival *arrival);
/* `way` is a child's number or WAY_UP. */
struct link *tree_link(const struct tree *tree, int way);
void tree_send_failure(struct tree *tree, int status, const char *text);
