/* The messages of wire.proto, short ways to write them, and the rules of the protocol that both
 * ends must compute alike. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/wire/wire.pb-c.h"

/* MESSAGE(PULL, pull, &request) is a pointer to a Wire__Message. It borrows the body, and is valid
 * until the end of the block. */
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
    /* The parts of wire_timeout_ms. */
    WIRE_BASE_TIMEOUT_MS = 6000,
    WIRE_TIMEOUT_PER_RANK_MS = 10,
    WIRE_MAX_EXTRA_TIMEOUT_MS = 240000,
    WIRE_DEFAULT_FANOUT = 32,
};

/* How long to wait for a map's daemon before it counts as unreachable. A large launch gets longer,
 * because its nodes queue there. `launch_size` is 0 if there is no launch or it has no size. */
static inline int64_t wire_timeout_ms(uint32_t launch_size)
{
    int64_t extra = (int64_t)launch_size * WIRE_TIMEOUT_PER_RANK_MS;
    if (extra > WIRE_MAX_EXTRA_TIMEOUT_MS)
        extra = WIRE_MAX_EXTRA_TIMEOUT_MS;
    return WIRE_BASE_TIMEOUT_MS + extra;
}

/* Returns a field of type bytes that borrows the buffer's data. */
static inline ProtobufCBinaryData message_bytes(const struct buffer *buffer)
{
    return (ProtobufCBinaryData){.len = buffer->size, .data = (uint8_t *)buffer->data};
}

/* Returns the member that `self` pulls a map from, in the tree that daemons form for it. Members
 * are numbered alike on every node, and `root` is the one that published the map, so building the
 * tree takes no messages. The root is its own parent. `fanout` is at least 2. */
static inline size_t wire_tree_parent(size_t self, size_t root, size_t members, size_t fanout)
{
    size_t position = (self + members - root) % members;
    if (position == 0)
        return root;
    return ((position - 1) / fanout + root) % members;
}
