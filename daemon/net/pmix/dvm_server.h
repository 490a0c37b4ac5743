/* The PMIx servers of this node that this daemon has been told of, for as long as they run. A
 * daemon that listens stays attached to them all; any other attaches while it has a use for one. */
#pragma once

#include <sys/queue.h>

#include "daemon/net/pmix/dvm_kvs.h"
#include "proto/util/error.h"

struct server {
    struct prrte_server place;
    struct box *box;      /* NULL while there is no helper */
    struct error trouble; /* why the last helper ended */
    int failures;
    int64_t opened_ms;
    struct box_wait door;
    struct event *check;
    LIST_ENTRY(server) others;
};

/* Adds it if it is new, and in any case gives it another chance if it has failed. */
struct server *servers_add(const struct prrte_server *place);
/* The same for each DVM that has its files in `folder`. Returns the last, or NULL. */
struct server *servers_add_dvms(const char *folder);
/* The latest that is still running, then the one before it, and so on. Start with NULL. */
struct server *servers_next(struct server *after);
/* Attaches if need be. NULL if that has failed too often. */
struct box *server_box(struct server *server);

/* From now on, whatever is sent to `door` through any server goes to `knocked`. */
void servers_listen(const char *door,
                    void (*knocked)(struct box *box, const uint8_t *knock, size_t size));
bool servers_are_listened_to(void);
