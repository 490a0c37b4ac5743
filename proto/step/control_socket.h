/* The socket between a step and whoever started it: a daemon, or the CLI for a launch on its own
 * machine. Streams are handed over it as descriptors. When it closes, the step kills its ranks and
 * ends. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"
#include "proto/wire/ticket.h"

enum {
    CONTROL_SOCKET_FD = 3 /* in the step */
};

enum control_socket_kind {
    CONTROL_SOCKET_SERVE, /* to the step: this stream is your parent */
    CONTROL_SOCKET_DIAL,  /* from the step: connect this stream to a step at `contact` */
    CONTROL_SOCKET_FREE,  /* from the step: my parent has gone, and I can serve another */
};

struct control_socket_note {
    enum control_socket_kind kind;
    int stream; /* the receiver's to close; -1 for CONTROL_SOCKET_FREE */
    char contact[TICKET_TEXT_SIZE];
};

/* Starts rankenv-step in a session of its own. Returns our end of its control socket, or -1. The
 * caller closes that and reaps `pid`. */
int control_socket_start_step(char *const *envp, pid_t *pid, struct error *error);

/* The sender keeps its copy of the stream. `contact` is NULL but for CONTROL_SOCKET_DIAL. Returns
 * 0, or -1 with errno set. */
int control_socket_send(int control_socket, enum control_socket_kind kind, int stream,
                        const char *contact);
/* Returns 1, 0 if nothing has come, or -1 if the other end is gone. */
int control_socket_receive(int control_socket, struct control_socket_note *note);
