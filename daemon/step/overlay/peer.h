/* The connection to the step's parent or to one of its children.
 *
 * It is always read, so that a signal or a failure is never stuck behind output. Senders of output
 * keep to their credit instead (stdio/output_relay.h). */
#pragma once

#include "proto/step/channel.h"

struct peer;

/* Either callback may close the peer. Neither is called from inside peer_send. */
struct peer_handler {
    /* The message lives only for the call. */
    void (*on_message)(void *arg, const struct channel_message *received);
    /* `cause` is NULL if the other end simply closed. */
    void (*on_broken)(void *arg, const char *cause);
};

/* Takes `fd`, and borrows `handler`. */
struct peer *peer_open(int fd, const struct peer_handler *handler, void *arg);

/* These four do nothing for a NULL peer, which is what a lost one becomes. */
void peer_close(struct peer *peer);
void peer_send(struct peer *peer, const Step__Message *message);
/* The caller keeps its reference to the packet. */
void peer_send_packet(struct peer *peer, struct packet *packet);
void peer_reset_idle(struct peer *peer);

/* Call it once a tick. Returns the number of ticks since anything was read, this one included. */
unsigned peer_count_idle_tick(struct peer *peer);
