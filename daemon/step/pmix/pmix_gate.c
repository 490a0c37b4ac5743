/* Keeps other users from the PMIx server. libpmix listens on loopback TCP, believes the uid that a
 * client states, and can hang over one that it refuses. It has no hook for a new connection, so
 * this file stands in for accept(2), which only libpmix calls here. */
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

enum owner {
    OWNER_UNKNOWN,
    OWNER_OURSELVES,
    OWNER_STRANGER,
};

/* A socket that has been closed has no inode, and counts as root's. */
static enum owner judge(unsigned long uid, unsigned long inode)
{
    return uid == geteuid() && inode != 0 ? OWNER_OURSELVES : OWNER_STRANGER;
}

static void describe_end(const struct sockaddr_storage *end, __be32 address[4], __be16 *port)
{
    const struct sockaddr_in *v4 = (const void *)end;
    const struct sockaddr_in6 *v6 = (const void *)end;
    *port = end->ss_family == AF_INET ? v4->sin_port : v6->sin6_port;
    if (end->ss_family == AF_INET)
        address[0] = v4->sin_addr.s_addr;
    else
        memcpy(address, &v6->sin6_addr, sizeof v6->sin6_addr);
}

static enum owner ask_by_netlink(const struct inet_diag_req_v2 *wanted)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, *wanted};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = {0};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return OWNER_UNKNOWN;
    bool answered = send(fd, &request, sizeof request, 0) == sizeof request &&
                    recv(fd, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply &&
                    reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(fd);
    /* Where no connection fits, the kernel gives a listener on that port. */
    if (!answered || reply.body.id.idiag_dport != wanted->id.idiag_dport)
        return OWNER_UNKNOWN;
    return judge(reply.body.idiag_uid, reply.body.idiag_inode);
}

static int print_end(char *text, const __be32 *address, int words, __be16 port)
{
    int length = 0;
    for (int i = 0; i < words; i++)
        length += snprintf(text + length, sizeof "01234567", "%08X", address[i]);
    return length + snprintf(text + length, sizeof ":0123 ", ":%04X ", ntohs(port));
}

/* Slower, for kernels that may not load the module tcp_diag. */
static enum owner ask_by_proc(const struct inet_diag_req_v2 *wanted)
{
    enum {
        UID_FIELD = 4, /* after the two ends */
        INODE_FIELD = 6
    };
    char ends[96];
    char line[256];
    int words = wanted->sdiag_family == AF_INET ? 1 : 4;
    int length = print_end(ends, wanted->id.idiag_src, words, wanted->id.idiag_sport);
    length += print_end(ends + length, wanted->id.idiag_dst, words, wanted->id.idiag_dport);
    FILE *table = fopen(words == 1 ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    char *found = NULL;
    while (table && !found && fgets(line, sizeof line, table))
        found = strstr(line, ends);
    if (table)
        fclose(table);
    unsigned long fields[INODE_FIELD + 1] = {0};
    char *rest = NULL;
    for (int i = 0; found && i <= INODE_FIELD; i++) {
        const char *word = strtok_r(i ? NULL : found + length, " ", &rest);
        fields[i] = word ? strtoul(word, NULL, 10) : 0;
    }
    return judge(fields[UID_FIELD], fields[INODE_FIELD]);
}

/* The kernel knows who made the socket at the other end, since that is on this node. */
static bool is_our_own(int fd)
{
    struct sockaddr_storage near = {0};
    struct sockaddr_storage far = {0};
    struct ucred peer;
    if (getsockname(fd, (struct sockaddr *)&near, &(socklen_t){sizeof near}) < 0 ||
        getpeername(fd, (struct sockaddr *)&far, &(socklen_t){sizeof far}) < 0)
        return false;
    if (near.ss_family == AF_UNIX)
        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
               peer.uid == geteuid();
    struct inet_diag_req_v2 wanted = {.sdiag_family = (__u8)far.ss_family,
                                      .sdiag_protocol = IPPROTO_TCP,
                                      .idiag_states = ~0U,
                                      .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    describe_end(&far, wanted.id.idiag_src, &wanted.id.idiag_sport);
    describe_end(&near, wanted.id.idiag_dst, &wanted.id.idiag_dport);
    enum owner owner = ask_by_netlink(&wanted);
    return (owner == OWNER_UNKNOWN ? ask_by_proc(&wanted) : owner) == OWNER_OURSELVES;
}

/* libpmix takes EAGAIN for a connection that has gone again, and listens on. */
__attribute__((visibility("default"))) int accept(int fd, __SOCKADDR_ARG addr,
                                                  socklen_t *restrict addr_len)
{
    int connection = accept4(fd, addr, addr_len, SOCK_CLOEXEC);
    if (connection < 0 || is_our_own(connection))
        return connection;
    close(connection);
    errno = EAGAIN;
    return -1;
}
