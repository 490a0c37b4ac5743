#include "proto/wire/local.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/text.h"
#include "proto/wire/frame.h"

#define NAME_START "rankenv/%d/%s/%u/"

struct local_address local_address(enum daemon_kind kind, uint64_t scope, int choice)
{
    struct local_address local = {.address.sun_family = AF_UNIX};
    char *path = local.address.sun_path;
    size_t room = sizeof local.address.sun_path - 1;
    int length = kind == DAEMON_SITE
                     ? snprintf(path, room, SITE_SOCKET)
                     : snprintf(path + 1, room, NAME_START "%" PRIu64 "/%d", WIRE_VERSION,
                                kind == DAEMON_HOME ? "home" : "cache", geteuid(), scope, choice);
    local.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return local;
}

bool local_is_home(const char *name, uint64_t *scope)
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
