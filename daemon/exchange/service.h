/* This daemon's exchange, with a stream to each launch that uses it. */
#pragma once

#include <event2/bufferevent.h>

/* Takes the stream, which carries the messages of step.proto. It holds the daemon until it ends. */
void exchange_service_add(struct bufferevent *stream);
