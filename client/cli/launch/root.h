/* The CLI's stream to the root step, and through it to the tree of steps on all hosts. */
#pragma once

#include <sys/types.h>

#include "client/cli/launch/node_options.h"
#include "proto/hosts/addresses.h"
#include "proto/step/channel.h"
#include "proto/step/layout.h"

enum {
    ROOT_WINDOW = 1024 * 1024 /* bytes of output on their way to the reader */
};

struct root {
    struct channel channel;
    const struct hosts *hosts;
    struct layout layout; /* of stations only: it has no ranks */
    uint32_t port;
    char address[ADDRESS_SIZE]; /* of the first host; empty unless it was asked for */
    int cold_control_socket;    /* while it is open, the daemons that were started for us stay */
    int step_control_socket;    /* of a step that is our own child */
    pid_t step;
    bool is_whole; /* the job is over, and no node was lost */
};

struct root_request {
    const struct hosts *hosts;
    const struct node_options *node_options;
    bool wants_port;    /* on the first host */
    bool wants_address; /* of the first host, which all others reach */
    bool verbose;
};

/* Starts whatever daemons and steps are missing, and returns when every host's step has answered.
 * No rank has run by then. Close it after a failure too. */
int root_open(struct root *root, const struct root_request *request, struct error *error);
void root_close(struct root *root);

/* The host whose ranks the root step runs itself, or their number if there is none. */
uint32_t root_head_node(const struct hosts *hosts, const struct node_options *node_options);

void root_send(struct root *root, const Step__Message *message);
/* Shows on a terminal which hosts the pulse is waiting for. */
void root_show_awaited(const struct root *root, const Step__Heartbeat *heartbeat, const char *what);
/* Why the stream has ended. */
int root_explain_loss(struct error *error);
