/* Finds an address of rank 0's node that all other nodes of a launch reach, by trying.
 *
 * That node listens on a port, and offers its addresses. Each other node opens one TCP connection
 * to each of them. The listener sees at which address a connection came in, so it only has to
 * count: an address with as many connections as there are other nodes is reached by all. No byte is
 * sent, and a prober need not look at its sockets, since the kernel completes the connections by
 * itself.
 *
 * The offer and the choice travel by other means: through the rendezvous under hooks, and between
 * the steps in a native launch. */
#pragma once

#include "proto/hosts/addresses.h"
#include "proto/util/error.h"

enum {
    PROBE_OFFER_SIZE = MAX_ADDRESSES * ADDRESS_SIZE
};

struct probe_listener {
    int fd; /* when it is readable, call probe_choose */
    uint16_t port;
    char offer[PROBE_OFFER_SIZE]; /* the addresses, with spaces between */

    struct addresses addresses;       /* the most preferred first */
    uint32_t arrivals[MAX_ADDRESSES]; /* the connections to each of them */
    uint32_t probers;                 /* how many other nodes there are */
    int64_t deadline_ms; /* on the clock of io_now_ms: call probe_choose then at the latest */
};

/* Returns a listener that the caller destroys, or NULL. It may block as addresses_by_preference
 * does. */
struct probe_listener *probe_listen(struct error *error);
/* Says how many other nodes will connect, and how long they may take. */
void probe_expect(struct probe_listener *listener, uint32_t probers, int64_t timeout_ms);
/* Counts the connections that have come, without blocking. Returns 1 with an address that lives as
 * long as the listener, 0 while it is too early to tell, or -1 if no address will do. */
int probe_choose(struct probe_listener *listener, const char **address, struct error *error);
/* `listener` may be NULL. */
void probe_listener_destroy(struct probe_listener *listener);

/* The connections of one of the other nodes. A zeroed probe has none. */
struct probe {
    size_t count;
    int fds[MAX_ADDRESSES];
};

/* Closes any earlier connections, starts new ones, and returns at once. Keep the probe until the
 * choice has been made. */
void probe_start(struct probe *probe, const char *offer, uint16_t port);
void probe_release(struct probe *probe);
