/* A private daemon's socket is @rankenv/VERSION/KIND/UID/SCOPE/CHOICE. A port is reserved by
 * binding
 * @rankenv-port/PORT, so the reservation ends with its process. */
#include "proto/wire/local.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

#define NAME_START "rankenv/%d/%s/%u/"

enum {
    /* Services gather below this port, so those are picked only where nothing else is left. */
    MIN_USUAL_PORT = 10000,
    MIN_UNPRIVILEGED_PORT = 1024,
    MIN_PORT_COUNT = 500,
    DEFAULT_FIRST_EPHEMERAL_PORT = 32768,
    MAX_PORT_ATTEMPTS = 200,
};

struct local_address local_address(enum daemon_kind kind, uint64_t scope, int choice)
{
    static const char *const kind_names[] = {
        [DAEMON_HOME] = "home", [DAEMON_CACHE] = "cache", [DAEMON_PLACE] = "place"};
    struct local_address local = {.address.sun_family = AF_UNIX};
    char *path = local.address.sun_path;
    size_t room = sizeof local.address.sun_path - 1;
    int length;
    if (kind == DAEMON_SITE)
        length = snprintf(path, room, SITE_SOCKET);
    else
        length = snprintf(path + 1, room, NAME_START "%" PRIu64 "/%d", WIRE_VERSION,
                          kind_names[kind], geteuid(), scope, choice);
    /* A path has a NUL after it, and an abstract name has one before it. */
    local.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return local;
}

bool local_parse_home_name(const char *name, uint64_t *scope)
{
    char start[64];
    char digits[24];
    snprintf(start, sizeof start, "@" NAME_START, WIRE_VERSION, "home", geteuid());
    const char *rest = text_after(name, start);
    if (!rest)
        return false;
    text_copy(digits, sizeof digits, rest);
    digits[strcspn(digits, "/")] = '\0';
    int64_t number = text_number(digits, INT64_MAX);
    *scope = (uint64_t)number;
    return number >= 0;
}

int local_peer(int fd, struct ucred *peer)
{
    socklen_t size = sizeof *peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size);
}

void local_host(char host[HOST_SIZE])
{
    if (gethostname(host, HOST_SIZE) < 0 || !*host)
        text_copy(host, HOST_SIZE, "localhost");
    host[HOST_SIZE - 1] = '\0';
}

void local_key_path(const char *home, char path[PATH_MAX])
{
    if (!home)
        home = getenv("HOME");
    snprintf(path, PATH_MAX, "%s/.rankenv.key", home ? home : "");
}

struct port_range {
    long first;
    long last;
};

/* Any connection may be given an ephemeral port before the job binds it, so these are others. */
static struct port_range ports_to_pick_from(void)
{
    struct buffer text = {.cap = 64};
    char *rest;
    io_read_file("/proc/sys/net/ipv4/ip_local_port_range", &text);
    long first = strtol(buffer_text(&text), &rest, 10);
    long last = strtol(rest, NULL, 10);
    buffer_release(&text);
    const struct port_range choices[] = {
        {MIN_USUAL_PORT, first - 1}, {last + 1, UINT16_MAX}, {MIN_UNPRIVILEGED_PORT, first - 1}};
    for (size_t i = 0; first > 0 && i < COUNT_OF(choices); i++)
        if (choices[i].last - choices[i].first >= MIN_PORT_COUNT)
            return choices[i];
    /* The range is hidden, or takes in nearly all ports. */
    return (struct port_range){MIN_USUAL_PORT, DEFAULT_FIRST_EPHEMERAL_PORT - 1};
}

static int bound_socket(int family, const void *address, socklen_t size)
{
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, address, size) < 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    return fd;
}

static bool is_port_free(uint16_t port)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    int fd = bound_socket(AF_INET, &v4, sizeof v4);
    if (fd < 0)
        return false;
    close(fd);
    fd = bound_socket(AF_INET6, &v6, sizeof v6);
    if (fd < 0)
        return errno != EADDRINUSE; /* the node may have no IPv6 */
    close(fd);
    return true;
}

int local_reserve_port(int *lock, struct error *error)
{
    struct port_range range = ports_to_pick_from();
    *lock = -1;
    for (int attempt = 0; attempt < MAX_PORT_ATTEMPTS; attempt++) {
        uint32_t random_bits;
        if (io_random(&random_bits, sizeof random_bits) < 0)
            break;
        uint16_t port = (uint16_t)(range.first + random_bits % (range.last - range.first + 1));
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rankenv-port/%u", port);
        if (!is_port_free(port))
            continue;
        *lock = bound_socket(AF_UNIX, &name, sizeof name);
        if (*lock >= 0)
            return port;
    }
    return error_set(error, "found no free TCP port between %ld and %ld (%s)", range.first,
                     range.last, strerror(errno));
}
