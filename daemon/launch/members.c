#include "daemon/launch/members.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/launch/access.h"
#include "daemon/launch/boot.h"
#include "daemon/launch/call.h"
#include "daemon/launch/spread.h"
#include "daemon/launch/steps.h"
#include "daemon/link/tree.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/base/table.h"
#include "proto/base/text.h"
#include "proto/launch/control.h"

/* A member asks the founder now and then whether it still is one, so that none is left for ever
 * when the founder is killed or when it was cut off during a rankenv down. */
enum {
    SHORTEST_CHECK_MS = 30000,
    CHECK_MS_A_MEMBER = 200, /* so the founder is asked a few times a second at most */
    CHECK_PATIENCE_MS = 10000,
    MOST_UNANSWERED_CHECKS = 3,
};

enum {
    STEP_END_PATIENCE_MS = 3000,
    STEP_END_POLL_US = 5000,
};

/* A rankenv down that is waiting to be answered. */
struct farewell {
    struct request *request;
    struct arena arena;
    Wire__Roster *outcome;
    int64_t deadline;
};

static struct {
    struct arena arena;
    Wire__Roster *roster; /* NULL while none are up */
    struct table by_contact;
    char contact[TICKET_TEXT_SIZE];
    void (*dismissed)(void);
    struct event *check;
    int unanswered;
} self;

bool members_are_up(void)
{
    return self.roster != NULL;
}

Wire__Roster *members_roster(void)
{
    static Wire__Roster empty = WIRE__ROSTER__INIT;
    return self.roster ? self.roster : &empty;
}

void members_await(const char *contact, void (*dismissed)(void))
{
    text_copy(self.contact, sizeof self.contact, contact);
    self.dismissed = dismissed;
}

static bool is_self(const Wire__Member *member)
{
    return strcmp(member->contact, self.contact) == 0;
}

/* Maps find a daemon by its host, so the founder's stands for its node. */
static void share_with_maps(const Wire__Roster *roster)
{
    struct tree_member *members = must_calloc(roster->n_members, sizeof *members);
    size_t count = 0;
    for (size_t i = 0; i < roster->n_members; i++)
        if (i == 0 || strcmp(roster->members[i]->host, roster->members[0]->host) != 0)
            members[count++] =
                (struct tree_member){roster->members[i]->host, roster->members[i]->contact};
    tree_set_members(members, count, roster->fanout);
    free(members);
}

static void check_later(void);

static void set_roster(const Wire__Roster *roster)
{
    struct arena arena = {0};
    Wire__Roster *kept = roster ? must(frame_copy(&roster->base, &arena)) : NULL;
    if (kept && !self.roster)
        node_hold();
    if (!kept && self.roster)
        node_release();
    table_release(&self.by_contact);
    arena_release(&self.arena);
    self.arena = arena;
    self.roster = kept;
    for (size_t i = 0; kept && i < kept->n_members; i++)
        must_succeed(table_put(&self.by_contact, kept->members[i]->contact, kept->members[i]));
    share_with_maps(members_roster());
    steps_keep_warm(kept != NULL);
    check_later();
    if (!kept && self.dismissed)
        self.dismissed();
}

void members_lose_slurm_step(void)
{
    if (self.roster && self.roster->members[0]->outside_step && is_self(self.roster->members[0]))
        set_roster(NULL);
}

static void on_checked(void *unused, const Wire__Message *reply)
{
    /* While a launch runs, its steps decide how long a node may be silent. */
    self.unanswered = reply || steps_are_serving() ? 0 : self.unanswered + 1;
    if (self.unanswered >= MOST_UNANSWERED_CHECKS || (reply && MESSAGE_IS(reply, FAILURE)))
        set_roster(NULL);
    check_later();
}

static void check(evutil_socket_t unused, short what, void *arg)
{
    if (self.roster && !is_self(self.roster->members[0]))
        call_start(self.roster->members[0]->contact,
                   LAUNCH_MESSAGE(IS_MEMBER, is_member, self.contact), CHECK_PATIENCE_MS,
                   on_checked, NULL);
}

static void check_later(void)
{
    if (!self.roster)
        return;
    if (!self.check)
        self.check = timer_new(check, NULL);
    timer_start(self.check, io_jitter_ms(SHORTEST_CHECK_MS +
                                         (int64_t)self.roster->n_members * CHECK_MS_A_MEMBER));
}

void members_vouch(struct request *request, const char *contact)
{
    if (table_get(&self.by_contact, contact))
        request_reply(request, BARE_MESSAGE(DONE, done));
    else
        request_fail(request, WIRE__CAUSE__REFUSED, "no such daemon is up");
}

static void reply_roster(void *request, Wire__Roster *roster)
{
    request_reply(request, LAUNCH_MESSAGE(ROSTER, roster, roster));
}

static void reply_and_leave(void *request, Wire__Roster *outcome)
{
    reply_roster(request, outcome);
    set_roster(NULL);
}

void members_take_spread(struct request *request, const Wire__Spread *order)
{
    if (!order->n_targets || !is_self(order->targets[0]) ||
        (order->roster && !order->roster->n_members)) {
        request_fail(request, WIRE__CAUSE__REFUSED, "%s is not the daemon that was meant",
                     node.host);
        return;
    }
    if (order->roster)
        set_roster(order->roster);
    spread_start(order, 1, order->roster ? reply_roster : reply_and_leave, request_defer(request));
}

static void tell_others(Wire__Roster *news, void (*done)(void *, Wire__Roster *), void *arg)
{
    const Wire__Roster *roster = members_roster();
    Wire__Spread order = WIRE__SPREAD__INIT;
    order.targets = must_calloc(roster->n_members, sizeof(Wire__Member *));
    for (size_t i = 0; i < roster->n_members; i++)
        if (!is_self(roster->members[i]))
            order.targets[order.n_targets++] = roster->members[i];
    order.fanout = roster->fanout;
    order.roster = news;
    Wire__Member **targets = order.targets;
    spread_start(&order, 0, done, arg);
    free(targets);
}

/* If the job ended right after rankenv down, Slurm would count a step that was left as cancelled.
 */
static void await_step_end(evutil_socket_t unused, short what, void *arg)
{
    struct farewell *farewell = arg;
    if (boot_holds_slurm_step() && io_now_ms() < farewell->deadline) {
        event_base_once(node.base, -1, EV_TIMEOUT, await_step_end, farewell,
                        &(struct timeval){.tv_usec = STEP_END_POLL_US});
        return;
    }
    reply_and_leave(farewell->request, farewell->outcome);
    arena_release(&farewell->arena);
    free(farewell);
}

static void on_dismissed(void *request, Wire__Roster *outcome)
{
    struct farewell *farewell = must_calloc(1, sizeof *farewell);
    farewell->request = request;
    farewell->outcome = must(frame_copy(&outcome->base, &farewell->arena));
    farewell->deadline = io_now_ms() + STEP_END_PATIENCE_MS;
    await_step_end(-1, 0, farewell);
}

void members_dismiss(struct request *request)
{
    tell_others(NULL, on_dismissed, request_defer(request));
}

static void drop(const Wire__Roster *outcome)
{
    Wire__Roster *roster = self.roster;
    for (size_t i = 0; i < outcome->n_missing; i++)
        table_remove(&self.by_contact, outcome->missing[i]);
    size_t count = 0;
    for (size_t i = 0; i < roster->n_members; i++)
        if (table_get(&self.by_contact, roster->members[i]->contact))
            roster->members[count++] = roster->members[i];
    roster->n_members = count;
    set_roster(roster);
}

/* Each round that drops somebody is followed by one that tells the rest. */
static void on_mustered(void *request, Wire__Roster *outcome)
{
    size_t before = members_roster()->n_members;
    if (self.roster && outcome->n_missing)
        drop(outcome);
    if (members_roster()->n_members < before)
        tell_others(self.roster, on_mustered, request);
    else
        reply_roster(request, members_roster());
}

static int found(const Wire__Roster *recruits, Wire__Member *founder, struct error *error)
{
    if (access_listen(recruits->access, 0, self.contact, error) < 0)
        return -1;
    founder->host = node.host;
    founder->contact = self.contact;
    founder->outside_step = recruits->by_srun;
    return 0;
}

void members_muster(struct request *request, const Wire__Roster *recruits)
{
    struct error error;
    Wire__Member founder = WIRE__MEMBER__INIT;
    if (!self.roster && !recruits->access) {
        reply_roster(request, members_roster());
        return;
    }
    if (!self.roster && found(recruits, &founder, &error) < 0) {
        request_fail(request, WIRE__CAUSE__REFUSED, "%s", error.text);
        return;
    }
    Wire__Roster next = *members_roster();
    Wire__Member **members =
        must_calloc(next.n_members + 1 + recruits->n_members, sizeof(Wire__Member *));
    for (size_t i = 0; i < next.n_members; i++)
        members[i] = next.members[i];
    if (!self.roster) {
        members[next.n_members++] = &founder;
        next.heritage = recruits->heritage;
    }
    for (size_t i = 0; i < recruits->n_members; i++)
        members[next.n_members++] = recruits->members[i];
    next.members = members;
    if (recruits->fanout)
        next.fanout = recruits->fanout;
    set_roster(&next);
    free(members);
    tell_others(self.roster, on_mustered, request_defer(request));
}
