/* The listening half of the TCP transport. */
#include "daemon/net/tcp.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/connection.h"
#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/credential.h"
#include "daemon/net/handshake.h"
#include "daemon/net/interfaces.h"
#include "daemon/net/tls.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    BACKLOG = 65535, /* the kernel cuts it to net.core.somaxconn */
    MAX_HANDSHAKES = 256,
    HANDSHAKE_MS = 10000,
    /* When there is no room, one that has taken this long gives way. */
    CROWDED_HANDSHAKE_MS = 2000,
};

struct caller {
    struct handshake *handshake;
    struct event *deadline;
    int64_t came_ms;
    char address[INET6_ADDRSTRLEN];
    TAILQ_ENTRY(caller) queue;
};

static TAILQ_HEAD(, caller) callers = TAILQ_HEAD_INITIALIZER(callers);
static size_t caller_count;
static struct buffer ports; /* of uint16_t */

static void forget(struct caller *caller)
{
    TAILQ_REMOVE(&callers, caller, queue);
    caller_count--;
    event_free(caller->deadline);
    free(caller);
}

static void give_up(evutil_socket_t unused, short what, void *arg)
{
    struct caller *caller = arg;
    node.counters.handshakes_failed++;
    handshake_cancel(caller->handshake);
    forget(caller);
}

static void shaken(void *arg, const struct link_result *result, uid_t peer)
{
    struct caller *caller = arg;
    if (result->stream) {
        node.counters.links_accepted++;
        connection_serve(result->stream, &(struct peer){.uid = peer, .remote = true});
    } else {
        node.counters.handshakes_failed++;
        log_limited(LOG_WARNING, "refused %s: %s", caller->address, result->error.text);
    }
    forget(caller);
}

static void accepted(int fd)
{
    struct caller *caller = xcalloc(1, sizeof *caller);
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    if (getpeername(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, caller->address, sizeof caller->address,
                    NULL, 0, NI_NUMERICHOST);
    caller->handshake = handshake_accept(fd, shaken, caller);
    caller->deadline = timer_new(give_up, caller);
    caller->came_ms = io_now_ms();
    timer_start(caller->deadline, HANDSHAKE_MS);
    TAILQ_INSERT_TAIL(&callers, caller, queue);
    caller_count++;
}

static bool has_room(void)
{
    struct caller *oldest = TAILQ_FIRST(&callers);
    if (caller_count >= MAX_HANDSHAKES && io_now_ms() - oldest->came_ms > CROWDED_HANDSHAKE_MS)
        give_up(-1, 0, oldest);
    return caller_count < MAX_HANDSHAKES;
}

void tcp_adopt(int fd)
{
    /* The port is at the same place in both families. */
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &size);
    check_oom_status(
        buffer_append(&ports, &(uint16_t){ntohs(address.sin6_port)}, sizeof(uint16_t)));
    listener_start(fd, accepted, has_room);
}

static int listen_on(const void *address, socklen_t size)
{
    int family = ((const struct sockaddr *)address)->sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, address, size) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int tcp_open(uint32_t first, uint32_t last, struct error *error)
{
    errno = EINVAL;
    for (uint32_t wanted = first; wanted <= last && wanted <= UINT16_MAX; wanted++) {
        struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)wanted)};
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)wanted)};
        int fd = listen_on(&v6, sizeof v6);
        if (fd < 0 && errno != EADDRINUSE)
            fd = listen_on(&v4, sizeof v4);
        if (fd >= 0) {
            tcp_adopt(fd);
            return 0;
        }
    }
    return first == last
               ? error_set(error, "can't listen on TCP port %u: %m", first)
               : error_set(error, "can't listen on any TCP port from %u to %u: %m", first, last);
}

uint16_t tcp_port_within(uint32_t first, uint32_t last)
{
    const uint16_t *list = (void *)ports.data;
    for (size_t i = 0; i < ports.size / sizeof *list; i++)
        if (list[i] >= first && list[i] <= last)
            return list[i];
    return 0;
}

uint16_t tcp_port(void)
{
    return tcp_port_within(1, UINT16_MAX);
}

int tcp_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    if (credential_offer(reach->auth, contact, error) < 0)
        return -1;
    uint32_t last = reach->first_port ? reach->last_port : UINT16_MAX;
    if (!tcp_port_within(reach->first_port, last)) {
        if (tcp_open(reach->first_port, reach->last_port, error) < 0)
            return -1;
        tls_prepare_soon();
    }
    contact->port = tcp_port_within(reach->first_port, last);
    interfaces_add_addresses(contact);
    return 0;
}
