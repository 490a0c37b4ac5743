#include "daemon/launch/spread.h"

#include <stdlib.h>

#include "daemon/launch/call.h"
#include "proto/base/program.h"
#include "proto/launch/control.h"
#include "proto/launch/layout.h"
#include "proto/wire/frame.h"

enum {
    PATIENCE_FOR_A_LEVEL_MS = 6000
};

struct spread {
    struct arena arena;
    const Wire__Spread *order;
    size_t unanswered;
    struct buffer missing; /* of char * */
    void (*done)(void *arg, Wire__Roster *outcome);
    void *arg;
};

/* Targets are numbered from 1 here: 0 is this daemon, above them all. */
struct branch {
    struct spread *spread;
    struct subtree range;
};

static void settle(struct spread *spread)
{
    if (--spread->unanswered)
        return;
    Wire__Roster outcome = WIRE__ROSTER__INIT;
    outcome.missing = (char **)(void *)spread->missing.data;
    outcome.n_missing = spread->missing.size / sizeof(char *);
    spread->done(spread->arg, &outcome);
    buffer_release(&spread->missing);
    arena_release(&spread->arena);
    free(spread);
}

static void note_missing(struct spread *spread, const char *contact)
{
    char *kept = must(arena_strdup(&spread->arena, contact));
    must_succeed(buffer_append(&spread->missing, &kept, sizeof kept));
}

static void tell_below(struct spread *spread, struct subtree range);

static void on_answer(void *arg, const Wire__Message *reply)
{
    struct branch *branch = arg;
    struct spread *spread = branch->spread;
    const Wire__Roster *outcome = reply ? launch_roster_in(reply) : NULL;
    for (size_t i = 0; outcome && i < outcome->n_missing; i++)
        note_missing(spread, outcome->missing[i]);
    if (!outcome) {
        note_missing(spread, spread->order->targets[branch->range.first - 1]->contact);
        tell_below(spread, branch->range);
    }
    free(branch);
    settle(spread);
}

static int64_t patience_ms(struct subtree range, uint32_t fanout)
{
    int64_t levels = 1;
    for (; range.count > 1; levels++)
        range = subtree_child(range, fanout, 0);
    return levels * PATIENCE_FOR_A_LEVEL_MS;
}

static void tell_below(struct spread *spread, struct subtree range)
{
    uint32_t fanout = spread->order->fanout;
    for (uint32_t i = 0; i < subtree_children(range, fanout); i++) {
        struct branch *branch = must_calloc(1, sizeof *branch);
        *branch = (struct branch){spread, subtree_child(range, fanout, i)};
        Wire__Spread part = *spread->order;
        part.targets += branch->range.first - 1;
        part.n_targets = branch->range.count;
        spread->unanswered++;
        call_start(part.targets[0]->contact, LAUNCH_MESSAGE(SPREAD, spread, &part),
                   patience_ms(branch->range, fanout), on_answer, branch);
    }
}

void spread_start(const Wire__Spread *order, size_t skip,
                  void (*done)(void *arg, Wire__Roster *outcome), void *arg)
{
    struct spread *spread = must_calloc(1, sizeof *spread);
    *spread = (struct spread){.unanswered = 1, .done = done, .arg = arg};
    Wire__Spread *kept = must(frame_copy(&order->base, &spread->arena));
    if (kept->fanout < 2)
        kept->fanout = 2;
    spread->order = kept;
    tell_below(spread, (struct subtree){(uint32_t)skip, (uint32_t)(kept->n_targets - skip + 1)});
    settle(spread);
}
