/* The list of PRRTE's PMIx servers on this node that this daemon knows of.
 *
 * A daemon that listens stays attached to them all; any other attaches while it has a use for one.
 * The list owns its entries, and frees one from a timer when its server has ended. */
#pragma once

#include <sys/queue.h>

#include "daemon/net/pmix/dvm_listener.h"
#include "proto/util/error.h"

struct dvm_server {
    struct prrte_server prrte;
    struct dvm_kvs *kvs; /* NULL while there is no helper */
    struct error error;  /* why the last helper ended; empty if none has */
    int failures;
    int64_t opened_ms;
    struct dvm_listener *listener; /* while it has a store and this daemon listens */
    struct event *check_timer;
    LIST_ENTRY(dvm_server) list;
};

/* Returns the server's entry, which may be new. A server that has failed gets another chance. */
struct dvm_server *dvm_server_add(const struct prrte_server *prrte);
/* The same for each persistent DVM that has its files in `folder`. Returns the last, or NULL. */
struct dvm_server *dvm_server_add_persistent(const char *folder);
/* These go through the servers that still run, the newest first, and return NULL at the end. */
struct dvm_server *dvm_server_first(void);
struct dvm_server *dvm_server_next(const struct dvm_server *server);
/* Attaches if need be. Returns the server's store, or NULL if attaching has failed too often. */
struct dvm_kvs *dvm_server_attach(struct dvm_server *server);

/* From now on, a connect request for the daemon `id` through any server goes to `handler`. The id
 * is borrowed for good. */
void dvm_server_listen(const char *id, dvm_connect_handler *handler);
bool dvm_server_is_listening(void);
