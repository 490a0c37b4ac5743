/* A short way to write what launch, up and down ask of a daemon. */
#pragma once

#include "proto/wire/message.h"

/* LAUNCH_MESSAGE(BOOT, boot, &boot) is a pointer to a Wire__Message, good until the block ends. */
#define LAUNCH_MESSAGE(KIND, field, body)                                                          \
    MESSAGE(LAUNCH, launch,                                                                        \
            (&(Wire__LaunchControl){                                                               \
                .base = PROTOBUF_C_MESSAGE_INIT(&wire__launch_control__descriptor),                \
                .body_case = WIRE__LAUNCH_CONTROL__BODY_##KIND,                                    \
                .field = (body)}))

/* NULL if the message holds none. */
static inline Wire__Membership *launch_membership_in(const Wire__Message *message)
{
    return MESSAGE_IS(message, LAUNCH) &&
                   message->launch->body_case == WIRE__LAUNCH_CONTROL__BODY_MEMBERSHIP
               ? message->launch->membership
               : NULL;
}
