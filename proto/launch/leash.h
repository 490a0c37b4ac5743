/* The socket between a step and whoever started it: a daemon, or the CLI for a launch on its own
 * machine. Streams are handed over it as descriptors. When it closes, the step kills its ranks and
 * ends. */
#pragma once

#include <sys/types.h>

#include "proto/base/error.h"
#include "proto/wire/ticket.h"

enum {
    LEASH_FD = 3 /* in the step */
};

enum leash_kind {
    LEASH_SERVE, /* to the step: this stream is your parent */
    LEASH_DIAL,  /* from the step: join this stream to a step of the daemon at this contact */
    LEASH_FREE,  /* from the step: my parent has gone, and I can serve another */
};

struct leash_note {
    enum leash_kind kind;
    int stream; /* -1 for LEASH_FREE */
    char contact[TICKET_TEXT_SIZE];
};

/* Starts rankenv-step, and returns our end of its leash or -1. */
int leash_start_step(char *const *envp, pid_t *pid, struct error *error);

/* The sender keeps its copy of the stream. `contact` is NULL unless it is LEASH_DIAL. */
int leash_send(int leash, enum leash_kind kind, int stream, const char *contact);
/* Returns 1, 0 if nothing has come, or -1 if the other end is gone. */
int leash_receive(int leash, struct leash_note *note);
