#include "daemon/launch/membership.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/call.h"
#include "daemon/launch/steps.h"
#include "daemon/net/tree.h"
#include "proto/step/layout.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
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

static void broadcast_start(const Wire__Broadcast *order, size_t skip,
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

/* A member asks the founder now and then whether it still is one, so that none is left for ever
 * when the founder is killed or when it was cut off during a rankenv down. */
enum {
    SHORTEST_CHECK_MS = 30000,
    CHECK_MS_A_MEMBER = 200, /* so the founder is asked a few times a second at most */
    CHECK_TIMEOUT_MS = 10000,
    MAX_UNANSWERED_CHECKS = 3,
};

enum {
    STEP_END_TIMEOUT_MS = 3000,
    STEP_END_POLL_US = 5000,
};

/* A rankenv down that is waiting to be answered. */
struct farewell {
    struct request *request;
    struct arena arena;
    Wire__Membership *outcome;
    int64_t deadline;
};

static struct {
    struct arena arena;
    Wire__Membership *membership; /* NULL while none are up */
    struct table by_contact;
    char contact[TICKET_TEXT_SIZE];
    void (*dismissed)(void);
    struct event *check;
    int unanswered;
} self;

bool membership_is_up(void)
{
    return self.membership != NULL;
}

Wire__Membership *membership_get(void)
{
    static Wire__Membership empty = WIRE__MEMBERSHIP__INIT;
    return self.membership ? self.membership : &empty;
}

void membership_await(const char *contact, void (*dismissed)(void))
{
    text_copy(self.contact, sizeof self.contact, contact);
    self.dismissed = dismissed;
}

static bool is_self(const Wire__Member *member)
{
    return strcmp(member->contact, self.contact) == 0;
}

/* Maps find a daemon by its host, so the founder's stands for its node. */
static void share_with_maps(const Wire__Membership *membership)
{
    struct tree_member *members = xcalloc(membership->n_members, sizeof *members);
    size_t count = 0;
    for (size_t i = 0; i < membership->n_members; i++)
        if (i == 0 || strcmp(membership->members[i]->host, membership->members[0]->host) != 0)
            members[count++] =
                (struct tree_member){membership->members[i]->host, membership->members[i]->contact};
    tree_set_members(members, count, membership->fanout);
    free(members);
}

static void check_later(void);

static void set_membership(const Wire__Membership *membership)
{
    struct arena arena = {0};
    Wire__Membership *kept = membership ? check_oom(frame_copy(&membership->base, &arena)) : NULL;
    if (kept && !self.membership)
        node_hold();
    if (!kept && self.membership)
        node_release();
    table_release(&self.by_contact);
    arena_release(&self.arena);
    self.arena = arena;
    self.membership = kept;
    for (size_t i = 0; kept && i < kept->n_members; i++)
        check_oom_status(table_put(&self.by_contact, kept->members[i]->contact, kept->members[i]));
    share_with_maps(membership_get());
    steps_keep_warm(kept != NULL);
    check_later();
    if (!kept && self.dismissed)
        self.dismissed();
}

void membership_lose_slurm_step(void)
{
    if (self.membership && self.membership->members[0]->outside_step &&
        is_self(self.membership->members[0]))
        set_membership(NULL);
}

static void on_checked(void *unused, const Wire__Message *reply)
{
    /* While a launch runs, its steps decide how long a node may be silent. */
    self.unanswered = reply || steps_are_serving() ? 0 : self.unanswered + 1;
    if (self.unanswered >= MAX_UNANSWERED_CHECKS || (reply && MESSAGE_IS(reply, FAILURE)))
        set_membership(NULL);
    check_later();
}

static void check(evutil_socket_t unused, short what, void *arg)
{
    if (self.membership && !is_self(self.membership->members[0]))
        call_start(self.membership->members[0]->contact,
                   LAUNCH_MESSAGE(IS_MEMBER, is_member, self.contact), CHECK_TIMEOUT_MS, on_checked,
                   NULL);
}

static void check_later(void)
{
    if (!self.membership)
        return;
    if (!self.check)
        self.check = timer_new(check, NULL);
    timer_start(self.check, io_jitter_ms(SHORTEST_CHECK_MS +
                                         (int64_t)self.membership->n_members * CHECK_MS_A_MEMBER));
}

void membership_vouch(struct request *request, const char *contact)
{
    if (table_get(&self.by_contact, contact))
        request_reply(request, BARE_MESSAGE(DONE, done));
    else
        request_fail(request, WIRE__CAUSE__REFUSED, "no such daemon is up");
}

static void reply_membership(void *request, Wire__Membership *membership)
{
    request_reply(request, LAUNCH_MESSAGE(MEMBERSHIP, membership, membership));
}

static void reply_and_leave(void *request, Wire__Membership *outcome)
{
    reply_membership(request, outcome);
    set_membership(NULL);
}

void membership_take_broadcast(struct request *request, const Wire__Broadcast *order)
{
    if (!order->n_targets || !is_self(order->targets[0]) ||
        (order->membership && !order->membership->n_members)) {
        request_fail(request, WIRE__CAUSE__REFUSED, "%s is not the daemon that was meant",
                     node.host);
        return;
    }
    if (order->membership)
        set_membership(order->membership);
    broadcast_start(order, 1, order->membership ? reply_membership : reply_and_leave,
                    request_defer(request));
}

static void tell_others(Wire__Membership *news, void (*done)(void *, Wire__Membership *), void *arg)
{
    const Wire__Membership *membership = membership_get();
    Wire__Broadcast order = WIRE__BROADCAST__INIT;
    order.targets = xcalloc(membership->n_members, sizeof(Wire__Member *));
    for (size_t i = 0; i < membership->n_members; i++)
        if (!is_self(membership->members[i]))
            order.targets[order.n_targets++] = membership->members[i];
    order.fanout = membership->fanout;
    order.membership = news;
    Wire__Member **targets = order.targets;
    broadcast_start(&order, 0, done, arg);
    free(targets);
}

/* If the job ended right after rankenv down, Slurm would count a step that was left as cancelled.
 */
static void await_step_end(evutil_socket_t unused, short what, void *arg)
{
    struct farewell *farewell = arg;
    if (bootstrap_holds_slurm_step() && io_now_ms() < farewell->deadline) {
        event_base_once(node.base, -1, EV_TIMEOUT, await_step_end, farewell,
                        &(struct timeval){.tv_usec = STEP_END_POLL_US});
        return;
    }
    reply_and_leave(farewell->request, farewell->outcome);
    arena_release(&farewell->arena);
    free(farewell);
}

static void on_dismissed(void *request, Wire__Membership *outcome)
{
    struct farewell *farewell = xcalloc(1, sizeof *farewell);
    farewell->request = request;
    farewell->outcome = check_oom(frame_copy(&outcome->base, &farewell->arena));
    farewell->deadline = io_now_ms() + STEP_END_TIMEOUT_MS;
    await_step_end(-1, 0, farewell);
}

void membership_shut_down(struct request *request)
{
    tell_others(NULL, on_dismissed, request_defer(request));
}

static void drop(const Wire__Membership *outcome)
{
    Wire__Membership *membership = self.membership;
    for (size_t i = 0; i < outcome->n_missing; i++)
        table_remove(&self.by_contact, outcome->missing[i]);
    size_t count = 0;
    for (size_t i = 0; i < membership->n_members; i++)
        if (table_get(&self.by_contact, membership->members[i]->contact))
            membership->members[count++] = membership->members[i];
    membership->n_members = count;
    set_membership(membership);
}

/* Each round that drops somebody is followed by one that tells the rest. */
static void on_mustered(void *request, Wire__Membership *outcome)
{
    size_t before = membership_get()->n_members;
    if (self.membership && outcome->n_missing)
        drop(outcome);
    if (membership_get()->n_members < before)
        tell_others(self.membership, on_mustered, request);
    else
        reply_membership(request, membership_get());
}

static int found(const Wire__Membership *new_members, Wire__Member *leader, struct error *error)
{
    if (access_listen(new_members->access, 0, self.contact, error) < 0)
        return -1;
    leader->host = node.host;
    leader->contact = self.contact;
    leader->outside_step = new_members->by_srun;
    return 0;
}

void membership_join(struct request *request, const Wire__Membership *new_members)
{
    struct error error;
    Wire__Member leader = WIRE__MEMBER__INIT;
    if (!self.membership && !new_members->access) {
        reply_membership(request, membership_get());
        return;
    }
    if (!self.membership && found(new_members, &leader, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    Wire__Membership next = *membership_get();
    Wire__Member **members =
        xcalloc(next.n_members + 1 + new_members->n_members, sizeof(Wire__Member *));
    for (size_t i = 0; i < next.n_members; i++)
        members[i] = next.members[i];
    if (!self.membership) {
        members[next.n_members++] = &leader;
        next.heritage = new_members->heritage;
    }
    for (size_t i = 0; i < new_members->n_members; i++)
        members[next.n_members++] = new_members->members[i];
    next.members = members;
    if (new_members->fanout)
        next.fanout = new_members->fanout;
    set_membership(&next);
    free(members);
    tell_others(self.membership, on_mustered, request_defer(request));
}
