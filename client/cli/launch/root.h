/* The CLI's stream to the root step, which is the rankenv-step on this node, and through it to the
 * tree of steps on all hosts. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "client/cli/launch/daemons.h"
#include "proto/hosts/addresses.h"
#include "proto/step/channel.h"
#include "proto/step/layout.h"

struct root {
    struct channel channel;
    const struct hosts *hosts;
    struct layout layout;       /* only for numbering the tree nodes: it has no ranks */
    uint32_t port;              /* a free one on the first host, if it was asked for */
    char address[ADDRESS_SIZE]; /* of the first host; empty unless it was asked for */
    int bootstrap_socket;       /* while it is open, the daemons that were started for us stay */
    struct daemons started;     /* those daemons */
    bool daemons_linger;
    char folder[PATH_MAX]; /* the root step's */
    /* Of a root step that is our own child, and not a daemon's. Otherwise these are -1 and 0. */
    int step_control_socket;
    pid_t step_pid;
    bool has_lost_node; /* for the user of the tree */
    bool ended_cleanly; /* the user of the tree sets this when its job is over and lost no node */
};

/* The hosts are borrowed until root_close. */
struct root_request {
    const struct hosts *hosts;
    const struct node_options *node_options;
    bool wants_port;    /* on the first host */
    bool wants_address; /* of the first host, which all others can reach */
    bool verbose;
    const struct daemons *borrowed; /* to be used as if they were up; may be NULL */
};

/* Starts whatever daemons and steps are missing, and blocks until every host's step has answered.
 * No rank has run by then. Returns 0 or -1; call root_close in either case. */
int root_open(struct root *root, const struct root_request *request, struct error *error);
void root_close(struct root *root);

/* Returns the index of the host whose ranks the root step runs itself, or the number of hosts if
 * there is none. */
uint32_t root_head_node(const struct hosts *hosts, const struct node_options *node_options);

/* Queues the message and writes what the socket takes. The caller flushes the rest later. */
void root_send(struct root *root, const Step__Message *message);
/* Shows on a terminal the hosts that the heartbeat says are late to do `what`. */
void root_show_awaited(const struct root *root, const Step__Heartbeat *heartbeat, const char *what);
/* Sets the error for a stream that has ended, and returns -1. */
int root_explain_loss(struct error *error);
