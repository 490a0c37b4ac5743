#include "client/rpc/connect.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "client/rpc/daemon_start.h"
#include "proto/util/io.h"

enum {
    BACKLOG = 65535,
    /* How long a full queue is waited for. */
    QUEUE_SECONDS = 5,
    /* How long a name may be bound without listening before it counts as someone else's. */
    BINDING_MS = 500,
};

/* Only root can make the site's folder, so its owner is the service. systemd listens as root. */
static bool is_trusted(int fd, enum daemon_kind kind)
{
    struct ucred peer;
    struct stat folder;
    if (local_peer(fd, &peer) < 0)
        return false;
    if (kind != DAEMON_SITE)
        return peer.uid == geteuid();
    return peer.uid == 0 || (lstat(SITE_RUN_FOLDER, &folder) == 0 && folder.st_uid == peer.uid);
}

static int new_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = QUEUE_SECONDS},
                   sizeof(struct timeval));
    return fd;
}

/* Most names have no listener, and a socket that was refused can try the next. */
static int connect_among(enum daemon_kind kind, uint64_t scope, int first, int end)
{
    int fd = -1;
    int cause = 0;
    for (int choice = first; choice < end; choice++) {
        struct local_address local = local_address(kind, scope, choice);
        if (fd < 0)
            fd = new_socket();
        if (fd < 0)
            return -1;
        if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&local.address, local.size)) < 0) {
            cause = errno;
            continue;
        }
        if (is_trusted(fd, kind))
            return fd;
        cause = EPERM;
        close(fd);
        fd = -1;
    }
    if (fd >= 0)
        close(fd);
    errno = cause;
    return -1;
}

int connect_running(enum daemon_kind kind, uint64_t scope)
{
    return connect_among(kind, scope, 0, kind == DAEMON_SITE ? 1 : LOCAL_NAMES);
}

/* Returns 1 if this process bound the name and started the daemon, 0 if the name is taken. */
static int try_to_start(enum daemon_kind kind, uint64_t scope, int choice, struct error *error)
{
    struct local_address local = local_address(kind, scope, choice);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int result = 1;
    if (listener < 0 || bind(listener, (struct sockaddr *)&local.address, local.size) < 0 ||
        listen(listener, BACKLOG) < 0)
        result = errno == EADDRINUSE ? 0 : error_set(error, "can't make a socket for rankenvd: %m");
    else if (daemon_start(kind, scope, listener, error) < 0)
        result = -1;
    if (listener >= 0)
        close(listener);
    return result;
}

int connect_starting(enum daemon_kind kind, uint64_t scope, struct error *error)
{
    int fd = connect_running(kind, scope);
    for (int choice = 0; fd < 0 && choice < LOCAL_NAMES; choice++) {
        for (int64_t deadline = io_now_ms() + BINDING_MS; io_now_ms() < deadline; io_sleep_ms(2)) {
            int started = try_to_start(kind, scope, choice, error);
            if (started < 0)
                return -1;
            fd = connect_among(kind, scope, choice, choice + 1);
            if (fd < 0 && started)
                return error_set(error, "rankenvd ended as it started; try rankenvd --version");
            if (fd >= 0 || errno != ECONNREFUSED)
                break;
        }
    }
    return fd >= 0 ? fd
                   : error_set(error,
                               "other users hold all %d names of your daemon's socket; "
                               "ss -xlp shows who",
                               LOCAL_NAMES);
}
