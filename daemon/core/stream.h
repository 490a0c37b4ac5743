/* Frames on a bufferevent. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>

#include "daemon/core/blob.h"
#include "proto/wire/frame.h"
#include "proto/wire/message.h"

/* Looks at the next frame's header. Returns 1 with its size, 0 while the header is incomplete, or
 * -1 if the stream is broken for good. */
int stream_peek(struct bufferevent *stream, size_t max, size_t *size, struct error *error);
/* Returns 1 with the next message, 0 while it is incomplete, or -1. */
int stream_receive(struct bufferevent *stream, size_t max, struct arena *arena,
                   Wire__Message **message, struct error *error);
/* The same for frames that hold another type. */
int stream_receive_as(const ProtobufCMessageDescriptor *type, struct bufferevent *stream,
                      size_t max, struct arena *arena, void **message, struct error *error);
/* Where the message holds the bytes of `shared`, which may be NULL, they go out without a copy.
 * Returns the frame's size. */
size_t stream_send(struct bufferevent *stream, const Wire__Message *message, struct blob *shared);
/* The same for a plain socket, on which it saves a turn of the loop by writing at once. */
size_t stream_send_now(struct bufferevent *stream, const Wire__Message *message,
                       struct blob *shared);
/* Sends what is left, for a few seconds at most, and then frees the stream. */
void stream_finish(struct bufferevent *stream);
