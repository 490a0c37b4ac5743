/* A box is the data store of one DVM, reached through a rankenv-pmix that is attached to this
 * node's PMIx server. Anyone who can attach there may read and write it. It takes orders at once,
 * and carries them out in their order when the helper has attached. */
#pragma once

#include "proto/wire/prrte_server.h"

enum {
    BOX_KEY_SIZE = 64
};

struct box;

/* `closed` is called once, from the loop, unless box_close comes first; the box is freed by then.
 */
struct box *box_open(const struct prrte_server *server, void (*closed)(void *arg, const char *why),
                     void *arg);
void box_close(struct box *box);
bool box_is_attached(const struct box *box);
bool box_is_awaited(const struct box *box);

/* For the first who asks, within the next 15 seconds or so. */
void box_send(struct box *box, const char *key, const void *value, size_t size);
/* For all who ask, until it is removed or the box closes. */
void box_keep(struct box *box, const char *key, const void *value, size_t size);
void box_remove(struct box *box, const char *key);

/* The caller's, who keeps it in place until `found` is called or it is cancelled. */
struct box_wait {
    char key[BOX_KEY_SIZE];
    /* `size` is 0 if there is nothing, or the box is closing. */
    void (*found)(void *arg, const uint8_t *value, size_t size);
    void *arg;
    struct box_wait *next;
};

/* Waits until something is sent under the key. False if the box is closing. */
bool box_await(struct box *box, struct box_wait *wait);
/* Gets what is kept under the key now. */
bool box_fetch(struct box *box, struct box_wait *wait);
/* Does nothing if it isn't waiting. */
void box_cancel(struct box *box, struct box_wait *wait);
