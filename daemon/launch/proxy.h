/* Joins a step's socket to a stream from or to another daemon, so that steps on different nodes can
 * talk with no keys of their own.
 *
 * Bytes pass unread, and neither side is read while the other is behind. A proxy frees itself when
 * either side ends. */
#pragma once

#include <event2/bufferevent.h>

/* Takes both the socket and the stream. */
void proxy_join(int fd, struct bufferevent *stream);

/* Takes a step's socket, and joins it to a step of the daemon at `contact`, or tells it why not. */
void proxy_dial(int fd, const char *contact);
/* The same for a launch's socket, and that daemon's exchange. */
void proxy_dial_exchange(int fd, const char *contact);

/* Takes the stream, and says on it, as a step would, why there is no step. */
void proxy_refuse(struct bufferevent *stream, const char *cause);
