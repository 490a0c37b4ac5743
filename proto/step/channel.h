/* Messages over a stream socket, without blocking and without a loop: the owner says when to read
 * and to write. A channel is ready once `fd` is set and the rest is zero. */
#pragma once

#include <stdbool.h>

#include "proto/step/message.h"
#include "proto/util/arena.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

struct channel {
    int fd;
    struct buffer in;
    size_t in_taken;    /* bytes of `in` that channel_next has returned */
    struct buffer out;  /* of struct packet * */
    size_t out_first;   /* the first packet that is not wholly written */
    size_t out_written; /* bytes of that packet */
};

/* A message, and the frame that it came in. The frame is good until the next channel_read. */
struct channel_message {
    Step__Message *message;
    const void *frame;
    size_t frame_size;
};

/* Reads once. Returns 0, also if nothing has come, or -1 when the other end is gone. */
int channel_read(struct channel *channel);
/* Returns 1 and a message that lives in the arena, 0 until more is read, or -1. */
int channel_next(struct channel *channel, struct arena *arena, struct channel_message *received,
                 struct error *error);

/* Takes a reference of its own. Returns 0, or -1 when memory runs out. */
int channel_queue(struct channel *channel, struct packet *packet);
/* Writes what the socket takes, and says whether more is left. What can't ever be written is
 * dropped: the reader will find the socket closed, after the other end's last messages. */
bool channel_flush(struct channel *channel);

/* Closes the socket too. */
void channel_release(struct channel *channel);
