/* One request to another daemon, on a link of its own. */
#pragma once

#include "proto/wire/message.h"

/* `answered` is called once, from the loop. `reply` is NULL if none came within `timeout_ms` of
 * the link being made, or if there was no link within a few seconds. The message is copied. */
void call_start(const char *contact, const Wire__Message *message, int64_t timeout_ms,
                void (*answered)(void *arg, const Wire__Message *reply), void *arg);
