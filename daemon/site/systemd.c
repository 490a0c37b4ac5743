#include "daemon/site/systemd.h"

#include "daemon/core/node.h"

#ifdef HAVE_SYSTEMD
#include <dlfcn.h>
#include <systemd/sd-daemon.h>

#include "proto/util/program.h"

/* Loaded when a site daemon first needs it: with its own libraries it would add a third to the
 * start of every private daemon, which a launch waits for. NULL where it isn't installed. */
static void *find(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen("libsystemd.so.0", RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

#define SYSTEMD(function, ...)                                                                     \
    (find(#function) ? ((__typeof__(function) *)find(#function))(__VA_ARGS__) : 0)

int systemd_sockets(void)
{
    int count = SYSTEMD(sd_listen_fds, 1);
    return count < 0 ? 0 : count;
}

void systemd_tell(const char *state)
{
    (void)SYSTEMD(sd_notify, 0, state);
}

static void answer_watchdog(evutil_socket_t unused, short what, void *arg)
{
    systemd_tell("WATCHDOG=1");
}

void systemd_start_watchdog(void)
{
    uint64_t microseconds = 0;
    if (SYSTEMD(sd_watchdog_enabled, 0, &microseconds) <= 0)
        return;
    microseconds /= 2;
    struct timeval interval = {(time_t)(microseconds / 1000000),
                               (suseconds_t)(microseconds % 1000000)};
    event_add(check_oom(event_new(node.base, -1, EV_PERSIST, answer_watchdog, NULL)), &interval);
}
#else
int systemd_sockets(void)
{
    return 0;
}

void systemd_tell(const char *state)
{
}

void systemd_start_watchdog(void)
{
}
#endif
