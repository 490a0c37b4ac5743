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
    CONTROL_SOCKET_DIAL,  /* from the step: join this stream to a step of the daemon at this contact
                           */
    CONTROL_SOCKET_FREE,  /* from the step: my parent has gone, and I can serve another */
};

struct control_socket_note {
    enum control_socket_kind kind;
    int stream; /* -1 for CONTROL_SOCKET_FREE */
    char contact[TICKET_TEXT_SIZE];
};

/* Starts rankenv-step, and returns our end of its leash or -1. */
int control_socket_start_step(char *const *envp, pid_t *pid, struct error *error);

/* The sender keeps its copy of the stream. `contact` is NULL unless it is CONTROL_SOCKET_DIAL. */
int control_socket_send(int control_socket, enum control_socket_kind kind, int stream,
                        const char *contact);
/* Returns 1, 0 if nothing has come, or -1 if the other end is gone. */
int control_socket_receive(int control_socket, struct control_socket_note *note);
