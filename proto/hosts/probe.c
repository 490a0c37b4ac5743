/* The listener has one socket for all addresses of both families, or for IPv4 alone on a node that
 * lacks IPv6. */
#include "proto/hosts/probe.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/util/buffer.h"
#include "proto/util/io.h"

enum {
    BACKLOG = 65535, /* the kernel cuts it to net.core.somaxconn */
    /* Once all nodes have reached some address, a more preferred one gets this long to catch up, so
     * that the choice doesn't depend on which connection was faster. */
    GRACE_MS = 200,
    MAX_ADDRESSES_SHOWN = 6,
};

/* Returns the socket, or -1 with errno set. The kernel chooses the port. Gloo and NCCL listen on
 * such ports too, so a firewall that lets them work lets this through. */
static int listen_on_all(const char *wildcard, uint16_t *port)
{
    int cause;
    struct sockaddr_storage address;
    socklen_t size = address_parse(wildcard, 0, &address);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (address.ss_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address, size) < 0)
        goto fail;
    if (listen(fd, BACKLOG) < 0)
        goto fail;
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        goto fail;

    /* The port is at the same offset in both families. */
    struct sockaddr_in bound;
    memcpy(&bound, &address, sizeof bound);
    *port = ntohs(bound.sin_port);
    return fd;
fail:
    cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

struct probe_listener *probe_listen(struct error *error)
{
    struct probe_listener *listener = calloc(1, sizeof *listener);
    if (!listener) {
        error_no_memory(error);
        return NULL;
    }
    listener->fd = listen_on_all("::", &listener->port);
    if (listener->fd < 0)
        listener->fd = listen_on_all("0.0.0.0", &listener->port);
    if (listener->fd < 0) {
        error_set(error, "can't listen on a TCP port to find RANKENV_ROOT_ADDR: %m");
        free(listener);
        return NULL;
    }
    addresses_by_preference(&listener->addresses);
    char *end = listener->offer;
    for (size_t i = 0; i < listener->addresses.count; i++) {
        if (i > 0)
            *end++ = ' ';
        end = stpcpy(end, listener->addresses.items[i]);
    }
    return listener;
}

void probe_listener_destroy(struct probe_listener *listener)
{
    if (!listener)
        return;
    close(listener->fd);
    free(listener);
}

void probe_expect(struct probe_listener *listener, uint32_t probers, int64_t timeout_ms)
{
    listener->probers = probers;
    listener->deadline_ms = io_now_ms() + timeout_ms;
}

static int count_arrivals(struct probe_listener *listener, struct error *error)
{
    for (;;) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 && errno == EAGAIN)
            return 0;
        if (fd < 0 && (errno == EINTR || errno == ECONNABORTED))
            continue;
        if (fd < 0)
            return error_set(error, "can't accept a connection to find RANKENV_ROOT_ADDR: %m");

        struct sockaddr_storage own;
        socklen_t size = sizeof own;
        char address[ADDRESS_SIZE] = "";
        if (getsockname(fd, (struct sockaddr *)&own, &size) == 0)
            address_format((struct sockaddr *)&own, address);
        close(fd);
        int index = addresses_find(&listener->addresses, address);
        if (index >= 0)
            listener->arrivals[index]++;
    }
}

static int explain_failure(const struct probe_listener *listener, struct error *error)
{
    char hostname[HOSTS_MAX_NAME_LENGTH + 1] = "";
    struct buffer counts = {0};
    gethostname(hostname, sizeof hostname - 1);
    for (size_t i = 0; i < listener->addresses.count && i < MAX_ADDRESSES_SHOWN; i++)
        buffer_format(&counts, "%s%u of %u at %s", i ? ", " : "", listener->arrivals[i],
                      listener->probers, listener->addresses.items[i]);
    if (listener->addresses.count > MAX_ADDRESSES_SHOWN)
        buffer_add_text(&counts, ", ...");
    error_set(error,
              "the map needs RANKENV_ROOT_ADDR, but no address of %s is reached by all other nodes "
              "(%s, TCP port %u)",
              hostname, buffer_text(&counts), listener->port);
    buffer_release(&counts);
    return error_set_hint(error, "check their routes and its firewall");
}

int probe_choose(struct probe_listener *listener, const char **address, struct error *error)
{
    if (count_arrivals(listener, error) < 0)
        return -1;
    size_t best = 0;
    while (best < listener->addresses.count && listener->arrivals[best] < listener->probers)
        best++;
    int64_t now = io_now_ms();
    if (best == listener->addresses.count)
        return now < listener->deadline_ms ? 0 : explain_failure(listener, error);

    if (best > 0 && now < listener->deadline_ms) {
        if (now + GRACE_MS < listener->deadline_ms)
            listener->deadline_ms = now + GRACE_MS;
        return 0;
    }
    *address = listener->addresses.items[best];
    return 1;
}

void probe_start(struct probe *probe, const char *offer, uint16_t port)
{
    struct addresses offered = {0};
    probe_release(probe);
    addresses_add_words(&offered, offer);
    for (size_t i = 0; i < offered.count; i++) {
        struct sockaddr_storage address;
        socklen_t size = address_parse(offered.items[i], port, &address);
        int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        if (connect(fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS)
            probe->fds[probe->count++] = fd;
        else
            close(fd);
    }
}

void probe_release(struct probe *probe)
{
    while (probe->count > 0)
        close(probe->fds[--probe->count]);
}
