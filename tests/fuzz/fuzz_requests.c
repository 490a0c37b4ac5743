/* The input is all that a client sends to a site daemon: frames, messages, and what the handlers
 * make of them. The daemon has one map of the client's and one of another user's, and no peers, so
 * it dials nobody. The other user's map must never come back, and nothing may stay charged. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/connection.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/dispatch.h"
#include "daemon/maps/relay.h"
#include "daemon/maps/store.h"
#include "daemon/net/tcp.h"
#include "proto/util/program.h"
#include "tests/fuzz/fuzz.h"

#define SECRET "\x93the other user's rules\x93"

enum {
    CLIENT = 1001,
    OTHER = 1002,
    MAX_TURNS = 200,
};

static void start_daemon(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in loopback = {.sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (fd < 0 || bind(fd, (struct sockaddr *)&loopback, sizeof loopback) < 0 || listen(fd, 1) < 0)
        abort();
    node_init(DAEMON_SITE, 0);
    node.handle_request = dispatch;
    tcp_adopt(fd);
}

static void add_map(const char *id, uid_t owner, const char *rules)
{
    char *ticket = xasprintf("rk1+%s+0+st+m++n1+7417", id);
    struct published_map *map = store_create(id, owner, ticket, "m", "");
    map->rules = blob_create(owner, 1, &(ProtobufCBinaryData){strlen(rules), (uint8_t *)rules});
    store_add(map);
    free(ticket);
}

static void serve_input(const uint8_t *data, size_t size)
{
    int ends[2];
    char replies[65536];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
        send(ends[0], data, size, 0) < 0)
        abort();
    connection_serve(bufferevent_socket_new(node.base, ends[1], BEV_OPT_CLOSE_ON_FREE),
                     &(struct peer){.uid = CLIENT});
    shutdown(ends[0], SHUT_WR);
    for (int turn = 0; turn < MAX_TURNS && quota_total(RESOURCE_CONNECTIONS); turn++) {
        event_base_loop(node.base, EVLOOP_NONBLOCK);
        ssize_t count = recv(ends[0], replies, sizeof replies, 0);
        if (count > 0 && memmem(replies, (size_t)count, SECRET, strlen(SECRET)) &&
            !memmem(data, size, SECRET, strlen(SECRET)))
            abort();
    }
    close(ends[0]);
    event_base_loop(node.base, EVLOOP_NONBLOCK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!node.base)
        start_daemon();
    add_map("0000000000000001", CLIENT, "the client's rules");
    add_map("0000000000000002", OTHER, SECRET);
    serve_input(data, size);

    const struct published_map *others = store_find("0000000000000002");
    if (!others || others->rules->version != 1 || others->ledger.total != 0)
        abort();
    for (struct published_map *map; (map = store_next(&(size_t){0}));)
        store_end(map, "the input is done");
    if (quota_total(RESOURCE_MAPS) || (!relay_map_count() && quota_total(RESOURCE_BYTES)))
        abort();
    return 0;
}
