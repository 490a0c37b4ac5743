/* Nothing tells us when a server ends, so each entry has a timer that checks on it. */
#include "daemon/net/pmix/dvm_server.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_blob.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    CHECK_INTERVAL_MS = 10000,
    RETRY_MS = 100,
    /* We give up on a server after this many helpers in a row have ended within one interval. */
    MAX_FAILURES = 3,
};

static LIST_HEAD(, dvm_server) servers = LIST_HEAD_INITIALIZER(servers);
static const char *listen_key; /* NULL unless this daemon listens */
static dvm_connect_handler *connect_handler;

static void on_connect_request(void *arg, const uint8_t *request, size_t size)
{
    struct dvm_server *server = arg;
    if (dvm_kvs_await(server->kvs, &server->listen_lookup) < 0)
        return;
    if (size > 0)
        connect_handler(server->kvs, request, size);
}

static void await_connect_requests(struct dvm_server *server)
{
    struct dvm_kvs_lookup *lookup = &server->listen_lookup;
    *lookup = (struct dvm_kvs_lookup){.on_value = on_connect_request, .arg = server};
    text_copy(lookup->key, sizeof lookup->key, listen_key);
    /* The lookup of a helper that died still waits in the server, and would take the next connect
     * request. An empty value uses it up. */
    if (*server->error.text)
        dvm_kvs_send(server->kvs, listen_key, NULL, 0);
    dvm_kvs_await(server->kvs, lookup);
}

static void on_kvs_failure(void *arg, const char *why)
{
    struct dvm_server *server = arg;
    dvm_blob_forget_all(server->kvs);
    server->kvs = NULL;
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
        if (listen_key)
            await_connect_requests(server);
    }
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
        dvm_blob_forget_all(server->kvs);
        dvm_kvs_close(server->kvs);
        server->kvs = NULL;
    }
    if (!running) {
        LIST_REMOVE(server, list);
        event_free(server->check_timer);
        free(server);
        return;
    }
    if (listen_key)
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
    if (listen_key)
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

void dvm_server_listen(const char *key, dvm_connect_handler *handler)
{
    listen_key = key;
    connect_handler = handler;
    for (struct dvm_server *server = dvm_server_first(); server; server = dvm_server_next(server)) {
        if (server->kvs)
            await_connect_requests(server);
        else
            dvm_server_attach(server);
    }
}

bool dvm_server_is_listening(void)
{
    return listen_key != NULL;
}
