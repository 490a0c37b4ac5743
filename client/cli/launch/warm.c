#include "client/cli/launch/warm.h"

#include "client/cli/head.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "proto/util/program.h"

void warm_describe_caller(Wire__Heritage *heritage, uint64_t limits[RLIMITS_COUNT])
{
    wire__heritage__init(heritage);
    rlimits_read_inherited(limits);
    heritage->limits = limits;
    heritage->n_limits = RLIMITS_COUNT;
    heritage->unnamed_job = daemon_scope_unnamed_job(head_env());
}

static bool suits_caller(const Wire__Heritage *leader)
{
    Wire__Heritage caller;
    uint64_t limits[RLIMITS_COUNT];
    warm_describe_caller(&caller, limits);
    if (!leader || leader->unnamed_job != caller.unnamed_job)
        return false;
    for (size_t i = 0; i < leader->n_limits && i < RLIMITS_COUNT; i++)
        if (leader->limits[i] < limits[i])
            return false;
    return true;
}

static bool is_up(uint64_t scope, bool must_suit)
{
    struct arena arena = {0};
    struct error ignored;
    struct daemon daemon = daemon_running(DAEMON_HOME, scope);
    const Wire__Message *reply =
        daemon_ask(&daemon, LAUNCH_MESSAGE(ASK_MEMBERSHIP, ask_membership, true),
                   WIRE__MESSAGE__BODY_LAUNCH, 0, &arena, &ignored);
    daemon_close(&daemon);
    const Wire__Membership *membership = reply ? launch_membership_in(reply) : NULL;
    bool found = membership && membership->n_members > 0;
    if (found && must_suit)
        found = suits_caller(membership->heritage);
    arena_release(&arena);
    return found;
}

static void add_those_up(const struct buffer *running, enum daemon_distance distance,
                         bool must_suit, struct buffer *found)
{
    const uint64_t *scopes = (const void *)running->data;
    for (size_t i = 0; i < running->size / sizeof *scopes; i++)
        if (daemon_scope_distance(scopes[i], head_env()) == distance && is_up(scopes[i], must_suit))
            check_oom_status(buffer_append(found, &scopes[i], sizeof *scopes));
}

bool warm_find(uint64_t *scope)
{
    /* The usual case, which needs no list of the node's sockets. */
    *scope = daemon_scope_home(head_env());
    if (is_up(*scope, false))
        return true;

    struct buffer running = {0};
    struct buffer fit = {0};
    daemon_scope_list(&running);
    add_those_up(&running, DAEMON_SAME_STEP, true, &fit);
    add_those_up(&running, DAEMON_AROUND, true, &fit);
    bool found = fit.size > 0;
    if (found)
        *scope = *(const uint64_t *)(const void *)fit.data;
    buffer_release(&fit);
    buffer_release(&running);
    return found;
}

void warm_list(struct buffer *scopes)
{
    struct buffer running = {0};
    daemon_scope_list(&running);
    add_those_up(&running, DAEMON_OWN, false, scopes);
    add_those_up(&running, DAEMON_SAME_STEP, false, scopes);
    if (scopes->size == 0)
        add_those_up(&running, DAEMON_AROUND, false, scopes);
    buffer_release(&running);
}
