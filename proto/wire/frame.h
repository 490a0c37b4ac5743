/* A frame is "RK", the protocol version in 2 bytes, a length in 4 (both big-endian), and that many
 * bytes of one protobuf message. Every length is checked before memory is spent on it. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "proto/util/arena.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    WIRE_VERSION = 1,
    FRAME_HEADER_SIZE = 8,
    FRAME_MAX_BYTES = 18 * 1024 * 1024, /* the largest map, and room around it */
};

/* `size` is that of the message that follows. */
void frame_write_header(uint8_t header[FRAME_HEADER_SIZE], size_t size);
/* Gives the length that follows. `have` may be less than a header: what is there is checked, so
 * that garbage is refused at its first byte. Returns 1 for a whole header, 0 for part, or -1. */
int frame_read_header(const uint8_t *header, size_t have, size_t max, size_t *size,
                      struct error *error);

/* Appends a whole frame. Returns 0 or -1. */
int frame_pack(const ProtobufCMessage *message, struct buffer *out, struct error *error);
/* Reads what follows a header. Returns the message, which lives in the arena and has no pointer
 * into `data`, or NULL. */
void *frame_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                   struct arena *arena, struct error *error);
/* Reads the frame at the start of `data` into the arena. *used gets its size with the header.
 * Returns NULL if it is incomplete or malformed. */
void *frame_read(const ProtobufCMessageDescriptor *type, const void *data, size_t have,
                 size_t *used, struct arena *arena);
/* Returns a deep copy in the arena, or NULL. */
void *frame_copy(const ProtobufCMessage *message, struct arena *arena);
