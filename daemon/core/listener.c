/* A socket that can't be accepted on stays readable, so the listener pauses instead of spinning. */
#include "daemon/core/listener.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/core/connection.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "proto/util/program.h"

enum {
    ACCEPTS_PER_TURN = 16,
    PAUSE_MS = 20,
};

struct listener {
    struct event *readable;
    struct event *resume_timer;
    void (*on_accept)(int fd);
    bool (*has_room)(void);
};

static void resume_accepting(evutil_socket_t unused, short what, void *arg)
{
    struct listener *listener = arg;
    event_add(listener->readable, NULL);
}

static void pause_accepting(struct listener *listener)
{
    event_del(listener->readable);
    timer_start(listener->resume_timer, PAUSE_MS);
}

static void accept_connections(evutil_socket_t fd, short what, void *arg)
{
    struct listener *listener = arg;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        if (listener->has_room && !listener->has_room()) {
            pause_accepting(listener);
            return;
        }
        int client = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client >= 0) {
            listener->on_accept(client);
            continue;
        }
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            log_limited(LOG_WARNING, "can't accept a connection: %m");
            pause_accepting(listener);
        }
        return;
    }
}

void listener_start(int fd, void (*on_accept)(int fd), bool (*has_room)(void))
{
    struct listener *listener = xcalloc(1, sizeof *listener);
    listener->readable =
        check_oom(event_new(node.base, fd, EV_READ | EV_PERSIST, accept_connections, listener));
    listener->resume_timer = timer_new(resume_accepting, listener);
    listener->on_accept = on_accept;
    listener->has_room = has_room;
    evutil_make_socket_nonblocking(fd);
    evutil_make_socket_closeonexec(fd);
    event_add(listener->readable, NULL);
}

static void serve_local_peer(int fd)
{
    struct ucred credentials;
    if (local_peer(fd, &credentials) < 0) {
        close(fd);
        return;
    }
    connection_serve(check_oom(bufferevent_socket_new(node.base, fd, BEV_OPT_CLOSE_ON_FREE)),
                     &(struct peer){.uid = credentials.uid, .pid = credentials.pid});
}

void listener_start_local(int fd)
{
    listener_start(fd, serve_local_peer, NULL);
}
