#include "daemon/net/pmix/dvm_server.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_blob.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    CHECK_MS = 10000,
    RETRY_MS = 100,
    /* Helpers in a row that ended before the next check. */
    MAX_FAILURES = 3,
};

static LIST_HEAD(, server) servers = LIST_HEAD_INITIALIZER(servers);
static const char *own_door;
static void (*answer_knock)(struct box *box, const uint8_t *knock, size_t size);

static void door_found(void *arg, const uint8_t *knock, size_t size)
{
    struct server *server = arg;
    if (box_await(server->box, &server->door) && size > 0)
        answer_knock(server->box, knock, size);
}

static void watch_door(struct server *server)
{
    server->door = (struct box_wait){.found = door_found, .arg = server};
    text_copy(server->door.key, sizeof server->door.key, own_door);
    /* The lookup of a helper that died still waits in the server, and would take the next knock. */
    if (*server->trouble.text)
        box_send(server->box, own_door, NULL, 0);
    box_await(server->box, &server->door);
}

static void box_closed(void *arg, const char *why)
{
    struct server *server = arg;
    parcels_forget(server->box);
    server->box = NULL;
    server->failures = io_now_ms() - server->opened_ms < CHECK_MS ? server->failures + 1 : 1;
    error_set(&server->trouble, "%s", why);
    timer_start(server->check, RETRY_MS);
}

struct box *server_box(struct server *server)
{
    if (!server->box && server->failures < MAX_FAILURES) {
        server->box = box_open(&server->place, box_closed, server);
        server->opened_ms = io_now_ms();
        if (own_door)
            watch_door(server);
    }
    return server->box;
}

/* One that hasn't attached stays, or each new dial would add a helper to a server that hangs. */
static bool is_idle(const struct box *box)
{
    return box_is_attached(box) && !box_is_awaited(box);
}

static void check(evutil_socket_t unused, short what, void *arg)
{
    struct server *server = arg;
    bool running = prrte_server_is_running(&server->place);
    if (server->box && (!running || is_idle(server->box))) {
        parcels_forget(server->box);
        box_close(server->box);
        server->box = NULL;
    }
    if (running) {
        if (own_door)
            server_box(server);
        timer_start(server->check, CHECK_MS);
        return;
    }
    LIST_REMOVE(server, others);
    event_free(server->check);
    free(server);
}

struct server *servers_add(const struct prrte_server *place)
{
    struct server *server = servers_next(NULL);
    while (server && strcmp(server->place.uri, place->uri) != 0)
        server = servers_next(server);
    if (!server) {
        server = xcalloc(1, sizeof *server);
        server->place = *place;
        server->check = timer_new(check, server);
        timer_start(server->check, CHECK_MS);
        LIST_INSERT_HEAD(&servers, server, others);
    }
    server->failures = 0;
    if (own_door)
        server_box(server);
    return server;
}

static void add_if_dvm(void *last, const struct prrte_server *place)
{
    if (prrte_server_is_persistent(place))
        *(struct server **)last = servers_add(place);
}

struct server *servers_add_dvms(const char *folder)
{
    struct server *last = NULL;
    prrte_server_search(folder, add_if_dvm, &last);
    return last;
}

struct server *servers_next(struct server *after)
{
    struct server *server = after ? LIST_NEXT(after, others) : LIST_FIRST(&servers);
    while (server && !prrte_server_is_running(&server->place))
        server = LIST_NEXT(server, others);
    return server;
}

void servers_listen(const char *door,
                    void (*knocked)(struct box *box, const uint8_t *knock, size_t size))
{
    own_door = door;
    answer_knock = knocked;
    for (struct server *server = NULL; (server = servers_next(server));) {
        if (server->box)
            watch_door(server);
        else
            server_box(server);
    }
}

bool servers_are_listened_to(void)
{
    return own_door != NULL;
}
