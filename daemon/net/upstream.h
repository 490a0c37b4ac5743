/* Requests from this daemon toward the one that publishes a map. Calls to one daemon share a link,
 * which closes soon after the last. A call that meets a dead or slow daemon goes further up the
 * tree, and at the top is tried again, with jitter, while patience lasts. */
#pragma once

#include "daemon/net/link.h"

struct upstream_call {
    const struct contact *origin;
    uid_t user;
    int64_t timeout_ms;
    int64_t held_ms; /* how long the answer may rightly be held back */
    bool once;       /* not safe to repeat: it goes straight to the origin, and is never resent */
    /* Called exactly once, from the loop. Trouble on the way arrives as a Failure. */
    void (*answered)(void *arg, const Wire__Message *reply, const char *transport);
    void *arg;
};

/* Copies all that it is given. */
void upstream_send(const struct upstream_call *call, const Wire__Message *message);
