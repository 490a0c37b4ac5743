/* A channel on the launch's event loop: to a spawned job's root step, the exchange or a tool. */
#pragma once

#include <uv.h>

#include "proto/step/channel.h"

struct link;

/* Either callback may close the link. Neither is called from inside link_send. */
struct link_handler {
    void (*on_message)(void *arg, const struct channel_message *received);
    void (*on_end)(void *arg); /* it must close the link */
};

/* Takes over all that the channel has, and leaves it closed. `handler` is borrowed. */
struct link *link_open(uv_loop_t *uv, struct channel *channel, const struct link_handler *handler,
                       void *arg);
/* These two do nothing for NULL. The loop's next run frees a closed link. */
void link_send(struct link *link, const Step__Message *message);
void link_close(struct link *link);
/* Whether the other end has yet to take something that was sent. */
bool link_is_behind(const struct link *link);
