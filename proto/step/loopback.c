/* TCP has no SO_PEERCRED, so the kernel's table of sockets is asked who made the other end. */
#include "proto/step/loopback.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct socket_owner {
    bool is_known;
    unsigned long uid;
    unsigned long inode;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void copy_endpoint(const union socket_address *end, __be32 address[4], __be16 *port)
{
    if (end->any.sa_family == AF_INET) {
        *port = end->v4.sin_port;
        address[0] = end->v4.sin_addr.s_addr;
    } else {
        *port = end->v6.sin6_port;
        memcpy(address, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
    }
}

static struct socket_owner find_owner_by_netlink(const struct inet_diag_req_v2 *wanted)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, *wanted};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = {0};
    struct socket_owner owner = {0};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return (struct socket_owner){0};
    if (send(fd, &request, sizeof request, 0) != sizeof request)
        goto out;
    if (recv(fd, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply)
        goto out;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        goto out;
    /* Where no connection fits, the kernel describes a listener on that port instead. */
    if (reply.body.id.idiag_dport != wanted->id.idiag_dport)
        goto out;
    owner = (struct socket_owner){true, reply.body.idiag_uid, reply.body.idiag_inode};
out:
    close(fd);
    return owner;
}

/* Writes an endpoint as /proc/net/tcp does, and returns its length. */
static int format_endpoint(char *text, const __be32 *address, int words, __be16 port)
{
    int length = 0;
    for (int i = 0; i < words; i++)
        length += snprintf(text + length, sizeof "01234567", "%08X", address[i]);
    return length + snprintf(text + length, sizeof ":0123 ", ":%04X ", ntohs(port));
}

/* `fields` is what follows the two endpoints in a line of /proc/net/tcp. */
static struct socket_owner parse_owner(char *fields)
{
    enum {
        UID_FIELD = 4,
        INODE_FIELD = 6
    };
    unsigned long numbers[INODE_FIELD + 1] = {0};
    char *rest = NULL;
    const char *word = strtok_r(fields, " ", &rest);
    for (int i = 0; word && i <= INODE_FIELD; i++) {
        numbers[i] = strtoul(word, NULL, 10);
        word = strtok_r(NULL, " ", &rest);
    }
    return (struct socket_owner){true, numbers[UID_FIELD], numbers[INODE_FIELD]};
}

/* This is slower, and is for kernels that may not load the module tcp_diag. */
static struct socket_owner find_owner_in_proc(const struct inet_diag_req_v2 *wanted)
{
    bool is_v4 = wanted->sdiag_family == AF_INET;
    int words = is_v4 ? 1 : 4;
    char ends[96];
    int length = format_endpoint(ends, wanted->id.idiag_src, words, wanted->id.idiag_sport);
    length += format_endpoint(ends + length, wanted->id.idiag_dst, words, wanted->id.idiag_dport);

    FILE *table = fopen(is_v4 ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    if (!table)
        return (struct socket_owner){0};
    char line[256];
    char *found = NULL;
    while (!found && fgets(line, sizeof line, table))
        found = strstr(line, ends);
    fclose(table);
    return found ? parse_owner(found + length) : (struct socket_owner){0};
}

/* Returns the inode of the far end, or 0 unless that is open and this user's. */
static unsigned long find_own_far_end(int fd)
{
    union socket_address near;
    union socket_address far;
    memset(&near, 0, sizeof near);
    memset(&far, 0, sizeof far);
    if (getsockname(fd, &near.any, &(socklen_t){sizeof near}) < 0)
        return 0;
    if (getpeername(fd, &far.any, &(socklen_t){sizeof far}) < 0)
        return 0;

    /* The socket that we look for is the client's, so its source is our far end. */
    struct inet_diag_req_v2 wanted = {.sdiag_family = (__u8)far.any.sa_family,
                                      .sdiag_protocol = IPPROTO_TCP,
                                      .idiag_states = ~0U,
                                      .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    copy_endpoint(&far, wanted.id.idiag_src, &wanted.id.idiag_sport);
    copy_endpoint(&near, wanted.id.idiag_dst, &wanted.id.idiag_dport);
    struct socket_owner owner = find_owner_by_netlink(&wanted);
    if (!owner.is_known)
        owner = find_owner_in_proc(&wanted);
    /* A socket that has been closed has no inode, and the kernel shows it as root's. */
    return owner.uid == geteuid() ? owner.inode : 0;
}

int loopback_accept(int listener, unsigned long *far_inode)
{
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0)
        return -1;
    *far_inode = find_own_far_end(connection);
    if (*far_inode)
        return connection;
    close(connection);
    errno = EACCES;
    return -1;
}

int loopback_listen(uint16_t *port)
{
    union socket_address address = {
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    if (bind(fd, &address.any, sizeof address.v4) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &(socklen_t){sizeof address}) < 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    *port = ntohs(address.v4.sin_port);
    return fd;
}
