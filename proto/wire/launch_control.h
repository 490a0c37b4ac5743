/* Short ways to write and read the messages of launch.proto, which travel inside a wire.Message. */
#pragma once

#include "proto/wire/message.h"

/* LAUNCH_MESSAGE(BOOTSTRAP, bootstrap, &order) is a pointer to a Wire__Message, which is valid
 * until the end of the block. */
#define LAUNCH_MESSAGE(KIND, field, body)                                                          \
    MESSAGE(LAUNCH, launch,                                                                        \
            (&(Wire__LaunchControl){                                                               \
                .base = PROTOBUF_C_MESSAGE_INIT(&wire__launch_control__descriptor),                \
                .body_case = WIRE__LAUNCH_CONTROL__BODY_##KIND,                                    \
                .field = (body)}))

/* Returns the membership, which is part of the message, or NULL if it holds none. */
static inline Wire__Membership *launch_membership_in(const Wire__Message *message)
{
    if (!MESSAGE_IS(message, LAUNCH))
        return NULL;
    if (message->launch->body_case != WIRE__LAUNCH_CONTROL__BODY_MEMBERSHIP)
        return NULL;
    return message->launch->membership;
}
