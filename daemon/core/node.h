/* The daemon's global state: its identity, its event loop, and what keeps it running.
 *
 * A worker may read `kind`, `uid` and `host`, which never change. The rest is for the loop. */
#pragma once

#include <event2/event.h>
#include <sys/types.h>

#include "proto/wire/local.h"

/* The account that site daemons run as. */
#define SITE_USER "rankenv"

/* Totals since the start, for the health check. */
struct counters {
    uint64_t requests;
    uint64_t refusals;
    uint64_t links_accepted;
    uint64_t links_dialled;
    uint64_t handshakes_failed;
    uint64_t link_messages; /* from and to the daemons that dialled this one */
    uint64_t link_bytes;
    uint64_t maps_sent;
    uint64_t maps_received;
    uint64_t busy_microseconds;
    uint64_t slow_requests;
};

struct request;

struct node {
    void (*handle_request)(struct request *request);
    struct event_base *base;
    enum daemon_kind kind;
    uint64_t scope;
    uid_t uid;
    char host[HOST_SIZE];
    const char *key_file; /* NULL: the one in the user's home */
    int64_t started_ms;
    struct counters counters;
};

extern struct node node;

/* Sets up `node`, except for `handle_request`, which main() sets. */
void node_init(enum daemon_kind kind, uint64_t scope);
/* Runs the loop until node_stop, SIGTERM or SIGINT, or until a private daemon has had no hold for
 * a few seconds. */
void node_run(void);
void node_stop(void);

/* Whatever needs the daemon, such as a map or a local connection, holds it and later releases it.
 */
void node_hold(void);
void node_release(void);

/* Returns a timer that is not yet started. The caller frees it with event_free. */
struct event *timer_new(event_callback_fn fire, void *arg);
/* Starts or restarts the timer. With 0 or less, it fires in the loop's next turn. */
void timer_start(struct event *timer, int64_t milliseconds);
