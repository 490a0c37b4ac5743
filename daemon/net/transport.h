/* What TCP and PMIx have in common: the two functions that link.c needs from a transport, and the
 * result of a dial. A transport gives the streams that it accepts to connection_serve. */
#pragma once

#include "daemon/core/stream.h"
#include "proto/wire/ticket.h"

/* Why a dial failed, from the least to the most informative reason. */
enum link_failure {
    LINK_SILENT, /* there was no answer, and another try may get one */
    LINK_CLOSED, /* the host is up, and no daemon is there */
    LINK_DENIED, /* trying again won't help */
};

struct link_result {
    struct bufferevent *stream; /* the callee owns it; NULL if the dial failed */
    const char *transport;      /* its name, for receipts */
    enum link_failure failure;  /* this and `error` are for a failure */
    struct error error;
};

/* Is called exactly once, from the loop, and within the dial's timeout. */
typedef void link_dial_callback(void *arg, const struct link_result *result);

struct transport {
    char letter; /* stands for it in a contact */
    const char *name;
    /* Starts to accept links if it hasn't yet, and adds to the contact what a dialler needs.
     * Returns 0 or -1. */
    int (*listen)(const Wire__Reach *reach, struct contact *contact, struct error *error);
    /* Copies the contact. A dial can't be cancelled. */
    void (*dial)(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
                 void *arg);
};
