#include "daemon/launch/broadcast.h"

#include <stdlib.h>

#include "daemon/launch/call.h"
#include "proto/step/layout.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/launch_control.h"

enum {
    TIMEOUT_FOR_A_LEVEL_MS = 6000
};

struct broadcast {
    struct arena arena;
    const Wire__Broadcast *order;
    size_t unanswered;
    struct buffer missing; /* of char * */
    void (*done)(void *arg, Wire__Membership *outcome);
    void *arg;
};

/* Targets are numbered from 1 here: 0 is this daemon, above them all. */
struct branch {
    struct broadcast *broadcast;
    struct subtree range;
};

static void settle(struct broadcast *broadcast)
{
    if (--broadcast->unanswered)
        return;
    Wire__Membership outcome = WIRE__MEMBERSHIP__INIT;
    outcome.missing = (char **)(void *)broadcast->missing.data;
    outcome.n_missing = broadcast->missing.size / sizeof(char *);
    broadcast->done(broadcast->arg, &outcome);
    buffer_release(&broadcast->missing);
    arena_release(&broadcast->arena);
    free(broadcast);
}

static void note_missing(struct broadcast *broadcast, const char *contact)
{
    char *kept = check_oom(arena_strdup(&broadcast->arena, contact));
    check_oom_status(buffer_append(&broadcast->missing, &kept, sizeof kept));
}

static void tell_below(struct broadcast *broadcast, struct subtree range);

static void on_answer(void *arg, const Wire__Message *reply)
{
    struct branch *branch = arg;
    struct broadcast *broadcast = branch->broadcast;
    const Wire__Membership *outcome = reply ? launch_membership_in(reply) : NULL;
    for (size_t i = 0; outcome && i < outcome->n_missing; i++)
        note_missing(broadcast, outcome->missing[i]);
    if (!outcome) {
        note_missing(broadcast, broadcast->order->targets[branch->range.first - 1]->contact);
        tell_below(broadcast, branch->range);
    }
    free(branch);
    settle(broadcast);
}

static int64_t timeout_ms(struct subtree range, uint32_t fanout)
{
    int64_t levels = 1;
    for (; range.count > 1; levels++)
        range = subtree_child(range, fanout, 0);
    return levels * TIMEOUT_FOR_A_LEVEL_MS;
}

static void tell_below(struct broadcast *broadcast, struct subtree range)
{
    uint32_t fanout = broadcast->order->fanout;
    for (uint32_t i = 0; i < subtree_children(range, fanout); i++) {
        struct branch *branch = xcalloc(1, sizeof *branch);
        *branch = (struct branch){broadcast, subtree_child(range, fanout, i)};
        Wire__Broadcast part = *broadcast->order;
        part.targets += branch->range.first - 1;
        part.n_targets = branch->range.count;
        broadcast->unanswered++;
        call_start(part.targets[0]->contact, LAUNCH_MESSAGE(BROADCAST, broadcast, &part),
                   timeout_ms(branch->range, fanout), on_answer, branch);
    }
}

void broadcast_start(const Wire__Broadcast *order, size_t skip,
                     void (*done)(void *arg, Wire__Membership *outcome), void *arg)
{
    struct broadcast *broadcast = xcalloc(1, sizeof *broadcast);
    *broadcast = (struct broadcast){.unanswered = 1, .done = done, .arg = arg};
    Wire__Broadcast *kept = check_oom(frame_copy(&order->base, &broadcast->arena));
    if (kept->fanout < 2)
        kept->fanout = 2;
    broadcast->order = kept;
    tell_below(broadcast, (struct subtree){(uint32_t)skip, (uint32_t)(kept->n_targets - skip + 1)});
    settle(broadcast);
}
