/* The linger timer runs whenever nothing holds a private daemon, and stops the loop. */
#include "daemon/core/node.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* Long enough for a script's next launch to find the daemon still running, and short enough to
     * leave a node clean. */
    DEFAULT_LINGER_MS = 4000,
    /* malloc would raise its threshold by itself. With a fixed one, the memory of a large map
     * always goes back to the system with the map. */
    MMAP_THRESHOLD_BYTES = 128 * 1024,
};

struct node node;

static int64_t linger_ms;
static size_t holds;
static struct event *linger_timer;

static void on_stop_event(evutil_socket_t unused, short what, void *arg)
{
    node_stop();
}

void node_init(enum daemon_kind kind, uint64_t scope)
{
    node = (struct node){.handle_request = node.handle_request,
                         .base = check_oom(event_base_new()),
                         .kind = kind,
                         .scope = scope,
                         .uid = geteuid(),
                         .started_ms = io_now_ms()};
    local_host(node.host);
    linger_ms = text_number(getenv(LOCAL_LINGER_VARIABLE), INT32_MAX);
    if (linger_ms < 0)
        linger_ms = DEFAULT_LINGER_MS;
    linger_timer = timer_new(on_stop_event, NULL);
    node_hold(); /* until node_run */

    mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
    /* Workers allocate little, and an arena for each would take 64 MB of address space. */
    mallopt(M_ARENA_MAX, 1);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void node_run(void)
{
    struct event *terminate = check_oom(evsignal_new(node.base, SIGTERM, on_stop_event, NULL));
    struct event *interrupt = check_oom(evsignal_new(node.base, SIGINT, on_stop_event, NULL));
    evsignal_add(terminate, NULL);
    evsignal_add(interrupt, NULL);
    /* Each rank of a node, and each node of a launch, may be connected at the same time. */
    process_allow_many_descriptors();
    node_release();
    event_base_dispatch(node.base);
    event_free(terminate);
    event_free(interrupt);
}

void node_stop(void)
{
    event_base_loopbreak(node.base);
}

void node_hold(void)
{
    holds++;
    if (holds == 1)
        evtimer_del(linger_timer);
}

void node_release(void)
{
    holds--;
    if (holds == 0 && node.kind != DAEMON_SITE)
        timer_start(linger_timer, linger_ms);
}

struct event *timer_new(event_callback_fn fire, void *arg)
{
    return check_oom(evtimer_new(node.base, fire, arg));
}

void timer_start(struct event *timer, int64_t milliseconds)
{
    if (milliseconds < 0)
        milliseconds = 0;
    evtimer_add(timer, (&(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000}));
}
