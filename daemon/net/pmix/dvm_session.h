/* A line is a TLS session between two daemons whose records travel as letters through a box. The
 * dialler sends a knock to the listener's door: the line's id and TLS's first flight. After that
 * each side numbers its letters, puts one frame in each, and ends with an empty one. */
#pragma once

#include <event2/bufferevent.h>

#include "daemon/net/keyfile.h"
#include "daemon/net/pmix/dvm_kvs.h"

struct line;

/* Called once, from the loop, unless the line is cancelled first. The callee gets the stream of
 * frames, and freeing that ends the line. With NULL, the line has been freed. */
typedef void line_opened(void *arg, struct bufferevent *stream);

/* NULL if the system is out of something. */
struct line *line_dial(struct box *box, const char *door, const struct key *key,
                       line_opened *opened, void *arg);
void line_cancel(struct line *line);

/* Answers a knock, whatever its bytes, and `opened` may be called before this returns. It gives up
 * by itself on a dialler that falls silent. */
void line_accept(struct box *box, const uint8_t *knock, size_t size, const struct key *key,
                 line_opened *opened);
