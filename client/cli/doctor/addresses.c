/* Which of the head's addresses a node can connect to. The daemon races them and keeps quiet about
 * the losers, so each is tried here. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/name_service.h"
#include "proto/util/io.h"

enum {
    /* Long enough for a lost SYN to be sent again. */
    CONNECT_MS = 3000,
    AFTER_FIRST_MS = 500,
};

struct attempts {
    size_t count;
    struct pollfd fds[CONTACT_MAX_ADDRESSES + 1];
    const char *addresses[CONTACT_MAX_ADDRESSES + 1];
    int causes[CONTACT_MAX_ADDRESSES + 1]; /* 0 once connected */
};

/* Returns 0 if it has connected already, or errno. */
static int start_connecting(const char *figures, uint16_t port, int *fd)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_v4 = inet_pton(AF_INET, figures, &v4.sin_addr) == 1;
    if (!is_v4 && inet_pton(AF_INET6, figures, &v6.sin6_addr) != 1)
        return EHOSTUNREACH;
    const void *address = is_v4 ? (void *)&v4 : &v6;
    *fd = socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return *fd < 0 || connect(*fd, address, is_v4 ? sizeof v4 : sizeof v6) < 0 ? errno : 0;
}

/* `figures` is NULL for a name that stands for no address. */
static void dial(struct attempts *attempts, const char *address, const char *figures, uint16_t port)
{
    size_t at = attempts->count++;
    int fd = -1;
    int cause = figures ? start_connecting(figures, port, &fd) : EHOSTUNREACH;
    if (cause != EINPROGRESS && fd >= 0)
        close(fd);
    attempts->addresses[at] = address;
    attempts->causes[at] = cause == EINPROGRESS ? ETIMEDOUT : cause;
    attempts->fds[at] = (struct pollfd){.fd = cause == EINPROGRESS ? fd : -1, .events = POLLOUT};
}

static void hang_up(struct pollfd *attempt)
{
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->fd = -1;
}

/* Returns whether any connected. */
static bool settle(struct attempts *attempts)
{
    bool connected = false;
    bool pending = true;
    for (int64_t began = io_now_ms(), left = 0; pending && left >= 0;) {
        poll(attempts->fds, attempts->count, (int)left);
        pending = false;
        for (size_t i = 0; i < attempts->count; i++) {
            if (attempts->fds[i].revents) {
                getsockopt(attempts->fds[i].fd, SOL_SOCKET, SO_ERROR, &attempts->causes[i],
                           &(socklen_t){sizeof(int)});
                hang_up(&attempts->fds[i]);
            }
            connected |= !attempts->causes[i];
            pending |= attempts->fds[i].fd >= 0;
        }
        left = began + (connected ? AFTER_FIRST_MS : CONNECT_MS) - io_now_ms();
    }
    for (size_t i = 0; i < attempts->count; i++)
        hang_up(&attempts->fds[i]);
    return connected;
}

static void list(const struct attempts *attempts, bool connected, struct buffer *out)
{
    for (size_t i = 0; i < attempts->count; i++) {
        if (connected == (attempts->causes[i] != 0))
            continue;
        buffer_format(out, "%s%s", out->size ? ", " : "", attempts->addresses[i]);
        if (!connected)
            buffer_format(out, " (%s)", strerror(attempts->causes[i]));
    }
}

bool check_addresses(struct doctor *doctor, const struct contact *head)
{
    struct attempts attempts = {0};
    for (size_t i = 0; i < head->address_count; i++)
        dial(&attempts, head->addresses[i], head->addresses[i], head->port);
    bool reached = settle(&attempts);
    /* As the daemon does, the name is looked up last. */
    if (!reached) {
        char *figures = name_service_address(head->host);
        dial(&attempts, head->host, figures, head->port);
        free(figures);
        reached = settle(&attempts);
    }
    struct buffer open = {0};
    struct buffer shut = {0};
    list(&attempts, true, &open);
    list(&attempts, false, &shut);
    if (reached)
        findings_add(&doctor->findings, LEVEL_OK, "network", "reaches %s at %s%s%s", head->host,
                     buffer_text(&open), shut.size ? ", though not at " : "", buffer_text(&shut));
    else
        findings_add(&doctor->findings, LEVEL_FAILED, "network",
                     "can't reach TCP port %u of %s at %s; have some ports opened in its firewall "
                     "and set RANKENV_PORTS=FIRST-LAST, or under a PRRTE DVM use --transport pmix",
                     head->port, head->host, buffer_text(&shut));
    buffer_release(&open);
    buffer_release(&shut);
    return reached;
}
