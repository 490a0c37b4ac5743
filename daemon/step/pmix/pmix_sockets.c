/* libpmix closes a connection on its own thread, and the number may then be used again. So a
 * connection is known by its inode, and is only touched through a copy of its descriptor. */
#include "daemon/step/pmix/pmix_sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    CLOSE_TIMEOUT_MS = 2000
};

struct connection {
    unsigned long inode; /* 0 for none */
    unsigned long client_inode;
};

static struct buffer connections; /* by descriptor */

static bool holds_socket(pid_t pid, unsigned long inode)
{
    char path[32];
    char wanted[32];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);
    int length = snprintf(wanted, sizeof wanted, "socket:[%lu]", inode);
    DIR *descriptors = pid > 0 ? opendir(path) : NULL;
    if (!descriptors)
        return false;
    bool holds = false;
    for (const struct dirent *entry; !holds && (entry = readdir(descriptors));) {
        char target[sizeof wanted];
        holds = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target) == length &&
                memcmp(target, wanted, (size_t)length) == 0;
    }
    closedir(descriptors);
    return holds;
}

/* Pids mostly rise, so those after the likely one are tried first. */
pid_t pmix_sockets_find_client(unsigned long client_inode, pid_t likely)
{
    if (holds_socket(likely, client_inode))
        return likely;
    DIR *processes = opendir("/proc");
    pid_t found = 0;
    for (int pass = 0; processes && !found && pass < 2; pass++) {
        rewinddir(processes);
        for (const struct dirent *entry; !found && (entry = readdir(processes));) {
            pid_t pid = (pid_t)text_number(entry->d_name, INT_MAX);
            if ((pid > likely) == (pass == 0) && holds_socket(pid, client_inode))
                found = pid;
        }
    }
    if (processes)
        closedir(processes);
    return found;
}

static unsigned long inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static int count_connections(void)
{
    return (int)(connections.size / sizeof(struct connection));
}

static struct connection *connection_at(int fd)
{
    return (struct connection *)(void *)connections.data + fd;
}

void pmix_sockets_note(int connection, unsigned long client_inode)
{
    struct connection none = {0};
    while (count_connections() <= connection)
        check_oom_status(buffer_append(&connections, &none, sizeof none));
    *connection_at(connection) = (struct connection){inode_of(connection), client_inode};
}

static bool is_open(int fd)
{
    return connection_at(fd)->inode && connection_at(fd)->inode == inode_of(fd);
}

/* Shuts the connection down if `holder` has its other end. Returns whether it is down. */
static bool shut_down_if_held(int fd, pid_t holder)
{
    struct pollfd copy = {.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .events = POLLRDHUP};
    if (copy.fd < 0)
        return false;
    bool is_same = inode_of(copy.fd) == connection_at(fd)->inode;
    if (is_same && holds_socket(holder, connection_at(fd)->client_inode))
        shutdown(copy.fd, SHUT_RDWR);
    bool is_down = is_same && poll(&copy, 1, 0) > 0;
    close(copy.fd);
    return is_down;
}

/* With 0 as `holder`, it only waits for the connections that are down already. */
static void end_connections_of(pid_t holder, int64_t deadline_ms)
{
    for (int fd = 0; fd < count_connections(); fd++)
        if (is_open(fd) && shut_down_if_held(fd, holder))
            while (is_open(fd) && io_now_ms() < deadline_ms)
                io_sleep_ms(1);
}

void pmix_sockets_end_session(pid_t session)
{
    int64_t deadline_ms = io_now_ms() + CLOSE_TIMEOUT_MS;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)text_number(entry->d_name, INT_MAX);
        if (pid > 0 && getsid(pid) == session)
            end_connections_of(pid, deadline_ms);
    }
    if (processes)
        closedir(processes);
    end_connections_of(0, deadline_ms);
}
