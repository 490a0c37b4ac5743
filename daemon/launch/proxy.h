/* Joins a step's socket to a stream from or to another daemon. Bytes pass unread, and neither side
 * is read while the other is behind. */
#pragma once

#include <event2/bufferevent.h>

/* Takes both. */
void proxy_join(int fd, struct bufferevent *stream);

/* Takes the socket, and joins it to a step of the daemon at `contact`, or tells it why not. */
void proxy_dial(int fd, const char *contact);

/* Takes the stream, and says on it, as a step would, why there is no step. */
void proxy_refuse(struct bufferevent *stream, const char *cause);
