/* Answers the requests of `rankenv launch`, `up` and `down`, which proto/wire/launch.proto lists.
 * Only a private daemon does that, and only for its own user. */
#pragma once

#include "daemon/core/connection.h"

/* Takes a request whose message is a LaunchControl. Some of them take over the connection. */
void launch_control(struct request *request);
