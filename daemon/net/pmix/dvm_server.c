/* Nothing tells us when a server ends, so each entry has a timer that checks on it. */
#include "daemon/net/pmix/dvm_server.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_blob.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    CHECK_INTERVAL_MS = 10000,
    RETRY_MS = 100,
    /* We give up on a server after this many helpers in a row have ended within one interval. */
    MAX_FAILURES = 3,
};

static LIST_HEAD(, dvm_server) servers = LIST_HEAD_INITIALIZER(servers);
static const char *listen_id; /* NULL unless this daemon listens */
static dvm_connect_handler *connect_handler;

/* For a store that has closed. */
static void forget_store(struct dvm_server *server)
{
    dvm_blob_forget_all(server->kvs);
    dvm_listener_free(server->listener);
    server->listener = NULL;
    server->kvs = NULL;
}

static void on_kvs_failure(void *arg, const char *why)
{
    struct dvm_server *server = arg;
    forget_store(server);
    if (io_now_ms() - server->opened_ms >= CHECK_INTERVAL_MS)
        server->failures = 0;
    server->failures++;
    error_set(&server->error, "%s", why);
    timer_start(server->check_timer, RETRY_MS);
}

struct dvm_kvs *dvm_server_attach(struct dvm_server *server)
{
    if (!server->kvs && server->failures < MAX_FAILURES) {
        server->kvs = dvm_kvs_open(&server->prrte, on_kvs_failure, server);
        server->opened_ms = io_now_ms();
    }
    if (server->kvs && listen_id && !server->listener)
        server->listener = dvm_listener_start(server->kvs, listen_id, connect_handler);
    return server->kvs;
}

/* A helper that hasn't attached is kept, or each new dial would add one to a server that hangs. */
static bool is_idle(const struct dvm_kvs *kvs)
{
    return dvm_kvs_is_attached(kvs) && !dvm_kvs_has_lookups(kvs);
}

static void check_server(evutil_socket_t unused, short what, void *arg)
{
    struct dvm_server *server = arg;
    bool running = prrte_server_is_running(&server->prrte);
    if (server->kvs && (!running || is_idle(server->kvs))) {
        dvm_kvs_close(server->kvs);
        forget_store(server);
    }
    if (!running) {
        LIST_REMOVE(server, list);
        event_free(server->check_timer);
        free(server);
        return;
    }
    if (listen_id)
        dvm_server_attach(server);
    timer_start(server->check_timer, CHECK_INTERVAL_MS);
}

struct dvm_server *dvm_server_add(const struct prrte_server *prrte)
{
    struct dvm_server *server = dvm_server_first();
    while (server && strcmp(server->prrte.uri, prrte->uri) != 0)
        server = dvm_server_next(server);
    if (!server) {
        server = xcalloc(1, sizeof *server);
        server->prrte = *prrte;
        server->check_timer = timer_new(check_server, server);
        timer_start(server->check_timer, CHECK_INTERVAL_MS);
        LIST_INSERT_HEAD(&servers, server, list);
    }
    server->failures = 0;
    if (server->listener)
        dvm_listener_check_soon(server->listener);
    if (listen_id)
        dvm_server_attach(server);
    return server;
}

static void add_if_persistent(void *arg, const struct prrte_server *prrte)
{
    struct dvm_server **last = arg;
    if (prrte_server_is_persistent(prrte))
        *last = dvm_server_add(prrte);
}

struct dvm_server *dvm_server_add_persistent(const char *folder)
{
    struct dvm_server *last = NULL;
    prrte_server_search(folder, add_if_persistent, &last);
    return last;
}

static struct dvm_server *skip_ended_servers(struct dvm_server *server)
{
    while (server && !prrte_server_is_running(&server->prrte))
        server = LIST_NEXT(server, list);
    return server;
}

struct dvm_server *dvm_server_first(void)
{
    return skip_ended_servers(LIST_FIRST(&servers));
}

struct dvm_server *dvm_server_next(const struct dvm_server *server)
{
    return skip_ended_servers(LIST_NEXT(server, list));
}

void dvm_server_listen(const char *id, dvm_connect_handler *handler)
{
    listen_id = id;
    connect_handler = handler;
    for (struct dvm_server *server = dvm_server_first(); server; server = dvm_server_next(server))
        dvm_server_attach(server);
}

bool dvm_server_is_listening(void)
{
    return listen_id != NULL;
}
