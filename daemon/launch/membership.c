/* A broadcast goes down a tree of its targets, and the answers on the way back list those that
 * didn't answer. Besides, each member asks the leader now and then whether it still is one. So none
 * is left running when the leader is killed, or when it was cut off during a `rankenv down`. */
#include "daemon/launch/membership.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/linger.h"
#include "daemon/launch/steps.h"
#include "daemon/net/tree.h"
#include "daemon/net/upstream.h"
#include "proto/step/layout.h"
#include "proto/util/argv.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/launch_control.h"

enum {
    BROADCAST_TIMEOUT_PER_LEVEL_MS = 6000,
    MIN_BROADCAST_FANOUT = 2,

    CHECK_INTERVAL_MS = 30000,
    /* This is added, so that the leader is asked a few times a second at most. */
    CHECK_INTERVAL_PER_MEMBER_MS = 200,
    CHECK_TIMEOUT_MS = 10000,
    MAX_UNANSWERED_CHECKS = 3,

    JOB_STEP_END_TIMEOUT_MS = 3000,
    JOB_STEP_END_POLL_MS = 5,
};

static struct {
    Wire__Membership *membership; /* NULL unless this daemon is a member */
    struct arena arena;           /* holds the membership */
    struct table by_contact;      /* of its members */
    char contact[TICKET_TEXT_SIZE];
    void (*on_leave)(void);
    struct event *check_timer;
    int unanswered_checks;
} self;

/* Broadcasts */

/* `outcome` has only `missing`, and is borrowed. */
typedef void broadcast_done(struct request *request, Wire__Membership *outcome);

struct broadcast {
    struct arena arena; /* holds the order */
    const Wire__Broadcast *order;
    size_t pending;
    struct argv missing; /* the contacts of those that didn't answer */
    broadcast_done *done;
    struct request *request;
};

/* A call to one target, which passes the order on to the rest of its subtree. Targets are numbered
 * from 1 here, since 0 is this daemon, above them all. */
struct broadcast_branch {
    struct broadcast *broadcast;
    struct subtree subtree;
};

static upstream_answered on_branch_answered;

static void drop_pending(struct broadcast *broadcast)
{
    broadcast->pending--;
    if (broadcast->pending > 0)
        return;
    check_oom_status(broadcast->missing.failed ? -1 : 0);
    Wire__Membership outcome = WIRE__MEMBERSHIP__INIT;
    outcome.missing = broadcast->missing.words;
    outcome.n_missing = broadcast->missing.count;
    broadcast->done(broadcast->request, &outcome);
    argv_release(&broadcast->missing);
    arena_release(&broadcast->arena);
    free(broadcast);
    node_release();
}

/* The first child's subtree is the deepest. */
static int64_t branch_timeout_ms(struct subtree subtree, uint32_t fanout)
{
    int64_t levels = 1;
    while (subtree.count > 1) {
        subtree = subtree_child(subtree, fanout, 0);
        levels++;
    }
    return levels * BROADCAST_TIMEOUT_PER_LEVEL_MS;
}

static void call_children(struct broadcast *broadcast, struct subtree parent)
{
    uint32_t fanout = broadcast->order->fanout;
    for (uint32_t i = 0; i < subtree_children(parent, fanout); i++) {
        struct broadcast_branch *branch = xcalloc(1, sizeof *branch);
        branch->broadcast = broadcast;
        branch->subtree = subtree_child(parent, fanout, i);

        Wire__Broadcast part = *broadcast->order;
        part.targets += branch->subtree.first - 1;
        part.n_targets = branch->subtree.count;
        broadcast->pending++;
        upstream_send_direct(part.targets[0]->contact, LAUNCH_MESSAGE(BROADCAST, broadcast, &part),
                             branch_timeout_ms(branch->subtree, fanout), on_branch_answered,
                             branch);
    }
}

/* If the target hasn't passed the order on, this daemon does that in its place. */
static void on_branch_answered(void *arg, const Wire__Message *reply, const char *transport)
{
    struct broadcast_branch *branch = arg;
    struct broadcast *broadcast = branch->broadcast;
    const Wire__Membership *outcome = launch_membership_in(reply);
    if (outcome) {
        for (size_t i = 0; i < outcome->n_missing; i++)
            argv_add(&broadcast->missing, outcome->missing[i]);
    } else {
        const Wire__Member *target = broadcast->order->targets[branch->subtree.first - 1];
        argv_add(&broadcast->missing, target->contact);
        call_children(broadcast, branch->subtree);
    }
    free(branch);
    drop_pending(broadcast);
}

/* Sends a copy of the order to its targets, except for the first `skip`. `done` is called once with
 * the deferred request, perhaps before this returns. */
static void start_broadcast(const Wire__Broadcast *order, uint32_t skip, broadcast_done *done,
                            struct request *request)
{
    struct broadcast *broadcast = xcalloc(1, sizeof *broadcast);
    *broadcast = (struct broadcast){.pending = 1, .done = done, .request = request};
    Wire__Broadcast *copy = check_oom(frame_copy(&order->base, &broadcast->arena));
    if (copy->fanout < MIN_BROADCAST_FANOUT)
        copy->fanout = MIN_BROADCAST_FANOUT;
    broadcast->order = copy;
    node_hold();
    struct subtree all = {.first = skip, .count = (uint32_t)copy->n_targets - skip + 1};
    call_children(broadcast, all);
    drop_pending(broadcast);
}

/* This daemon's copy of the membership */

static void schedule_check(void);
static void on_job_steps_ended(void);

bool membership_is_up(void)
{
    return self.membership != NULL;
}

void membership_prepare(const char *contact, void (*on_leave)(void))
{
    text_copy(self.contact, sizeof self.contact, contact);
    self.on_leave = on_leave;
}

static Wire__Membership *membership_or_empty(void)
{
    static Wire__Membership empty = WIRE__MEMBERSHIP__INIT;
    return self.membership ? self.membership : &empty;
}

static bool is_self(const Wire__Member *member)
{
    return strcmp(member->contact, self.contact) == 0;
}

const char *membership_other_leader(void)
{
    if (!self.membership || is_self(self.membership->members[0]))
        return NULL;
    return self.membership->members[0]->contact;
}

/* The tree finds a daemon by its host. Where the leader's node has two, the leader counts. */
static void update_map_tree(const Wire__Membership *membership)
{
    struct tree_member *members = xcalloc(membership->n_members, sizeof *members);
    size_t count = 0;
    for (size_t i = 0; i < membership->n_members; i++) {
        const Wire__Member *member = membership->members[i];
        if (i == 0 || strcmp(member->host, membership->members[0]->host) != 0)
            members[count++] = (struct tree_member){member->host, member->contact};
    }
    tree_set_members(members, count, membership->fanout);
    free(members);
}

static void free_membership(void)
{
    self.membership = NULL;
    table_release(&self.by_contact);
    arena_release(&self.arena);
}

/* Keeps a copy. `membership` has at least one member, and may be the present one. */
static void set_membership(const Wire__Membership *membership)
{
    struct arena arena = {0};
    Wire__Membership *copy = check_oom(frame_copy(&membership->base, &arena));
    if (!self.membership)
        node_hold();
    free_membership();
    self.membership = copy;
    self.arena = arena;
    for (size_t i = 0; i < copy->n_members; i++)
        check_oom_status(table_put(&self.by_contact, copy->members[i]->contact, copy->members[i]));

    update_map_tree(copy);
    bootstrap_keep_job_steps(on_job_steps_ended);
    steps_keep_warm(STEPS_FOR_MEMBERSHIP, true);
    schedule_check();
}

static void leave_membership(void)
{
    if (self.membership)
        node_release();
    free_membership();

    update_map_tree(membership_or_empty());
    bootstrap_keep_job_steps(NULL);
    steps_keep_warm(STEPS_FOR_MEMBERSHIP, false);
    if (self.on_leave)
        self.on_leave();
}

/* The step that held the other members has ended, as it does with its job. */
static void on_job_steps_ended(void)
{
    const Wire__Member *leader = self.membership->members[0];
    if (leader->outside_step && is_self(leader))
        leave_membership();
}

static void reply_with(struct request *request, Wire__Membership *membership)
{
    request_reply(request, LAUNCH_MESSAGE(MEMBERSHIP, membership, membership));
}

static void reply_and_leave(struct request *request, Wire__Membership *outcome)
{
    reply_with(request, outcome);
    leave_membership();
}

void membership_describe(struct request *request)
{
    reply_with(request, membership_or_empty());
}

/* Checks with the leader */

static void on_check_answered(void *unused, const Wire__Message *reply, const char *transport)
{
    bool has_failed = MESSAGE_IS(reply, FAILURE);
    bool is_unanswered = has_failed && reply->failure->cause == WIRE__CAUSE__UNREACHABLE;
    bool is_refused = has_failed && !is_unanswered;
    /* While a launch runs, its steps decide how long a node may be silent. */
    if (is_unanswered && !steps_are_serving())
        self.unanswered_checks++;
    else
        self.unanswered_checks = 0;

    if (is_refused || self.unanswered_checks >= MAX_UNANSWERED_CHECKS)
        leave_membership();
    else if (self.membership)
        schedule_check();
}

static void check_with_leader(evutil_socket_t unused, short what, void *arg)
{
    if (!self.membership || is_self(self.membership->members[0]))
        return;
    upstream_send_direct(self.membership->members[0]->contact,
                         LAUNCH_MESSAGE(IS_MEMBER, is_member, self.contact), CHECK_TIMEOUT_MS,
                         on_check_answered, NULL);
}

static void schedule_check(void)
{
    int64_t interval_ms =
        CHECK_INTERVAL_MS + (int64_t)self.membership->n_members * CHECK_INTERVAL_PER_MEMBER_MS;
    if (!self.check_timer)
        self.check_timer = timer_new(check_with_leader, NULL);
    timer_start(self.check_timer, io_jitter_ms(interval_ms));
}

void membership_answer_check(struct request *request)
{
    if (table_get(&self.by_contact, request->message->launch->is_member))
        request_reply(request, BARE_MESSAGE(DONE, done));
    else
        request_fail(request, WIRE__CAUSE__REFUSED, "no such daemon is up");
}

/* Changes */

static bool is_order_for_self(const Wire__Broadcast *order)
{
    if (order->n_targets == 0 || !is_self(order->targets[0]))
        return false;
    return !order->membership || order->membership->n_members > 0;
}

void membership_receive_broadcast(struct request *request)
{
    const Wire__Broadcast *order = request->message->launch->broadcast;
    if (!is_order_for_self(order)) {
        request_fail(request, WIRE__CAUSE__REFUSED, "%s is not the daemon that was meant",
                     node.host);
        return;
    }
    if (order->membership)
        set_membership(order->membership);
    broadcast_done *done = order->membership ? reply_with : reply_and_leave;
    start_broadcast(order, 1, done, request_defer(request));
}

/* Sends the other members a new membership, or with NULL has them leave. */
static void broadcast_to_others(Wire__Membership *update, broadcast_done *done,
                                struct request *request)
{
    const Wire__Membership *membership = membership_or_empty();
    Wire__Member **targets = xcalloc(membership->n_members, sizeof(Wire__Member *));
    Wire__Broadcast order = WIRE__BROADCAST__INIT;
    for (size_t i = 0; i < membership->n_members; i++)
        if (!is_self(membership->members[i]))
            targets[order.n_targets++] = membership->members[i];
    order.targets = targets;
    order.fanout = membership->fanout;
    order.membership = update;
    start_broadcast(&order, 0, done, request);
    free(targets);
}

/* A `rankenv down` whose members have left, and which waits for their job step to end. If the job
 * ended first, Slurm would count that step as cancelled. */
struct pending_shutdown {
    struct request *request;
    struct arena arena; /* holds the outcome */
    Wire__Membership *outcome;
    int64_t deadline_ms;
    struct event *timer;
};

static void poll_job_steps(evutil_socket_t unused, short what, void *arg)
{
    struct pending_shutdown *pending = arg;
    if ((bootstrap_has_job_steps() || linger_is_ending()) && io_now_ms() < pending->deadline_ms) {
        timer_start(pending->timer, JOB_STEP_END_POLL_MS);
        return;
    }
    reply_and_leave(pending->request, pending->outcome);
    event_free(pending->timer);
    arena_release(&pending->arena);
    free(pending);
}

static void on_shutdown_broadcast(struct request *request, Wire__Membership *outcome)
{
    struct pending_shutdown *pending = xcalloc(1, sizeof *pending);
    pending->request = request;
    pending->outcome = check_oom(frame_copy(&outcome->base, &pending->arena));
    pending->deadline_ms = io_now_ms() + JOB_STEP_END_TIMEOUT_MS;
    pending->timer = timer_new(poll_job_steps, pending);
    poll_job_steps(-1, 0, pending);
}

void membership_shut_down(struct request *request)
{
    linger_end_all();
    broadcast_to_others(NULL, on_shutdown_broadcast, request_defer(request));
}

static void remove_missing_members(const Wire__Membership *outcome)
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

/* Each round that loses a member is followed by one that tells the rest. */
static void on_join_broadcast(struct request *request, Wire__Membership *outcome)
{
    size_t count_before = membership_or_empty()->n_members;
    if (self.membership && outcome->n_missing > 0)
        remove_missing_members(outcome);
    if (membership_or_empty()->n_members < count_before)
        broadcast_to_others(self.membership, on_join_broadcast, request);
    else
        membership_describe(request);
}

/* Sets the membership to `base` with the new members at its end, and tells them all. */
static void add_members(struct request *request, const Wire__Membership *base,
                        const Wire__Membership *join)
{
    Wire__Member **members = xcalloc(base->n_members + join->n_members, sizeof(Wire__Member *));
    Wire__Membership next = *base;
    for (size_t i = 0; i < base->n_members; i++)
        members[i] = base->members[i];
    for (size_t i = 0; i < join->n_members; i++)
        members[next.n_members++] = join->members[i];
    next.members = members;
    if (join->fanout)
        next.fanout = join->fanout;
    set_membership(&next);
    free(members);
    broadcast_to_others(self.membership, on_join_broadcast, request_defer(request));
}

static void become_leader(struct request *request, const Wire__Membership *join)
{
    struct error error;
    if (bootstrap_listen(join->access, self.contact, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    Wire__Member leader = WIRE__MEMBER__INIT;
    leader.host = node.host;
    leader.contact = self.contact;
    leader.outside_step = join->outside_step;
    Wire__Member *members[] = {&leader};

    Wire__Membership alone = WIRE__MEMBERSHIP__INIT;
    alone.members = members;
    alone.n_members = 1;
    alone.inherited_state = join->inherited_state;
    add_members(request, &alone, join);
}

void membership_join(struct request *request)
{
    const Wire__Membership *join = request->message->launch->join;
    if (self.membership)
        add_members(request, self.membership, join);
    else if (join->access)
        become_leader(request, join);
    else
        membership_describe(request);
}
