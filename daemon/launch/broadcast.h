/* Tells many daemons one thing, down a tree. Where one doesn't answer, its parent tells those below
 * it instead. */
#pragma once

#include "proto/wire/message.h"

/* Tells every target from `skip` on. `done` is called once, perhaps before this returns, with a
 * roster that holds only the missing. The order is copied. */
void broadcast_start(const Wire__Broadcast *order, size_t skip,
                     void (*done)(void *arg, Wire__Membership *outcome), void *arg);
