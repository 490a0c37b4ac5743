/* A stream of messages to a parent or a child. It is always read, so that a signal or a failure is
 * never stuck behind output; senders keep to their credit instead. */
#pragma once

#include "proto/step/channel.h"

struct link;

/* Either may close the link. Neither is called from inside link_send. */
struct link_handler {
    void (*arrived)(void *arg, const struct arrival *arrival);
    /* `cause` is NULL if the other end just went. */
    void (*broke)(void *arg, const char *cause);
};

struct link *link_open(int fd, const struct link_handler *handler, void *arg);
void link_close(struct link *link);

/* These do nothing for a NULL link. */
void link_send(struct link *link, const Step__Message *message);
void link_send_packet(struct link *link, struct packet *packet);

/* How many calls in a row, this one included, found that nothing had come since the last. */
unsigned link_count_silence(struct link *link);
void link_forgive_silence(struct link *link);
