/* Sends and receives framed messages on a libevent bufferevent, which we call a stream. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>

#include "daemon/core/blob.h"
#include "proto/wire/frame.h"
#include "proto/wire/message.h"

/* Looks at the next frame's header. Returns 1 with the size of its body, 0 while the header is
 * incomplete, or -1 if it is malformed or the size exceeds `max`. */
int stream_peek(struct bufferevent *stream, size_t max, size_t *size, struct error *error);
/* Returns 1 with the next message, which lives in `arena`, 0 while it is incomplete, or -1. After
 * -1 the stream is of no more use. */
int stream_receive(struct bufferevent *stream, size_t max, struct arena *arena,
                   Wire__Message **message, struct error *error);
/* The same for frames that hold another type. */
int stream_receive_as(const ProtobufCMessageDescriptor *type, struct bufferevent *stream,
                      size_t max, struct arena *arena, void **message, struct error *error);
/* Queues the message, and returns the frame's size. If the message points to the bytes of `shared`,
 * which may be NULL, the stream takes a reference instead of a copy. */
size_t stream_send(struct bufferevent *stream, const Wire__Message *message, struct blob *shared);
/* The same for a plain socket, on which it saves a turn of the loop by writing at once. */
size_t stream_send_now(struct bufferevent *stream, const Wire__Message *message,
                       struct blob *shared);
/* Takes the stream, sends what is left in it, and frees it. It gives up on a peer that reads
 * nothing for a few seconds. */
void stream_finish(struct bufferevent *stream);
