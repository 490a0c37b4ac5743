/* This daemon's requests to other daemons.
 *
 * Most are about a map, and go up the tree toward its origin, the daemon that publishes it. Such
 * calls to one daemon share a link, which closes a few seconds after the last. A call that meets a
 * dead or slow ancestor goes further up. At the origin it is retried, with jitter, until its
 * timeout. No call can be cancelled. */
#pragma once

#include "daemon/net/link.h"

/* Is called exactly once, in a later turn of the loop. Trouble
 * on the way arrives as a Failure with an empty `transport`. Its cause is NO_SUCH_MAP if the origin
 * was a private daemon that has ended, or else UNREACHABLE. The reply is only borrowed. */
typedef void upstream_answered(void *arg, const Wire__Message *reply, const char *transport);

struct upstream_call {
    const struct contact *origin;
    uid_t user;         /* whom a site daemon vouches for */
    int64_t timeout_ms; /* is raised for a site daemon, which may be restarting */
    int64_t held_ms;    /* how much longer the answer may rightly be held back */
    bool once; /* not safe to repeat: it goes straight to the origin, and is never resent */
    upstream_answered *answered;
    void *arg;
};

/* Copies all that it is given. */
void upstream_send(const struct upstream_call *options, const Wire__Message *message);

/* Asks the daemon at `contact`, with one dial of a few seconds and no retry. The timeout counts
 * from when the link is made, and every failure is UNREACHABLE. The call has a link of its own, so
 * that it doesn't fail when some map's call times out. Copies all that it is given. */
void upstream_send_direct(const char *contact, const Wire__Message *message, int64_t timeout_ms,
                          upstream_answered *answered, void *arg);
