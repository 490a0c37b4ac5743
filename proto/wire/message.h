/* The wire schema, and a short way to write one of its messages. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/wire/wire.pb-c.h"

/* MESSAGE(PULL, pull, &request) is a pointer to a Wire__Message, good until the end of the block.
 */
#define MESSAGE(KIND, field, body)                                                                 \
    (&(Wire__Message){.base = PROTOBUF_C_MESSAGE_INIT(&wire__message__descriptor),                 \
                      .body_case = WIRE__MESSAGE__BODY_##KIND,                                     \
                      .field = (body)})

/* A message whose body has no fields. */
#define BARE_MESSAGE(KIND, field) MESSAGE(KIND, field, &(Wire__Done)WIRE__DONE__INIT)

#define FAILURE_MESSAGE(its_cause, its_text)                                                       \
    MESSAGE(FAILURE, failure,                                                                      \
            (&(Wire__Failure){.base = PROTOBUF_C_MESSAGE_INIT(&wire__failure__descriptor),         \
                              .cause = (its_cause),                                                \
                              .text = (its_text)}))

#define MESSAGE_IS(message, KIND) ((message)->body_case == WIRE__MESSAGE__BODY_##KIND)

enum {
    WIRE_MAX_NAME_LENGTH = 255, /* of a map, a launch, a launcher or a host */
    WIRE_MAX_REASON_LENGTH = 1024,
    /* A daemon answers an Await within this time, with "pending" if it must. */
    WIRE_AWAIT_MS = 2000,
};

/* How long the way to a map's daemon may stay silent before it counts as cut. A large launch gets
 * longer, because its nodes queue there. */
static inline int64_t wire_timeout_ms(uint32_t launch_size)
{
    return 6000 + (launch_size < 24000 ? (int64_t)launch_size * 10 : 240000);
}

/* A view of the buffer, for a field of type bytes. */
static inline ProtobufCBinaryData message_bytes(const struct buffer *buffer)
{
    return (ProtobufCBinaryData){.len = buffer->size, .data = (uint8_t *)buffer->data};
}

enum {
    ROUTE_DEFAULT_FANOUT = 32,
};

/* The member that `self` asks. The root is its own parent. `fanout` is at least 2. */
static inline size_t route_parent(size_t self, size_t root, size_t members, size_t fanout)
{
    size_t place = (self + members - root) % members;
    return place == 0 ? root : ((place - 1) / fanout + root) % members;
}
