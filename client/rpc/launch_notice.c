/* A notice is a connection to an abstract socket that is named for the map. It carries no data, and
 * waits in the backlog until the command has ended. */
#include "client/rpc/launch_notice.h"

#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/wire/local.h"

enum {
    BACKLOG = 16
};

/* Returns an unbound socket, or -1. `local` gets the address for this ticket's map. */
static int open_socket(const char *ticket, struct local_address *local)
{
    struct ticket parsed;
    if (ticket_parse(ticket, &parsed, &(struct error){0}) < 0)
        return -1;
    *local = (struct local_address){.address.sun_family = AF_UNIX};
    int length = snprintf(local->address.sun_path + 1, sizeof local->address.sun_path - 1,
                          "rankenv/run/%s", parsed.id);
    local->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int launch_notice_listen(const char *ticket)
{
    struct local_address local;
    int fd = open_socket(ticket, &local);
    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&local.address, local.size) < 0 || listen(fd, BACKLOG) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

void launch_notice_send(const char *ticket)
{
    struct local_address local;
    int fd = open_socket(ticket, &local);
    if (fd < 0)
        return;
    (void)connect(fd, (struct sockaddr *)&local.address, local.size);
    close(fd);
}

bool launch_notice_came(int listener)
{
    bool came = false;
    if (listener < 0)
        return false;
    while (!came) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            break;
        struct ucred peer;
        came = local_peer(fd, &peer) == 0 && peer.uid == geteuid();
        close(fd);
    }
    close(listener);
    return came;
}
