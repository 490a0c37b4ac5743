/* The relay between real connections and a stub of upstream_send. The stub only records each call,
 * and a test answers them in whatever order it wants to try. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/core/quota.h"
#include "daemon/maps/relay.h"
#include "daemon/net/upstream.h"
#include "tests/unit/daemon_client.h"

#define TICKET "rk1+0123456789abcdef+0+st+m++head+7417"

enum {
    USER = 1001,
    OTHER_USER = 1002,
    LAUNCH_SIZE = 4,
    MAX_CALLS = 8,
    MAX_CLIENTS = 8,
    MAX_TIMERS = 64,
};

static struct recorded_call {
    struct upstream_call call;
    const Wire__Message *message;
} calls[MAX_CALLS];
static size_t call_count;

static int clients[MAX_CLIENTS];
static size_t client_count;

void upstream_send(const struct upstream_call *call, const Wire__Message *message)
{
    assert_true(call_count < MAX_CALLS);
    calls[call_count++] = (struct recorded_call){*call, frame_copy(&message->base, &test_arena)};
}

static void answer_call(size_t index, const Wire__Message *reply)
{
    assert_true(index < call_count);
    calls[index].call.answered(calls[index].call.arg, reply, "tcp");
    run_loop();
}

static void grant_call(size_t index, uint32_t version, const char *rules)
{
    Wire__Grant grant = WIRE__GRANT__INIT;
    grant.version = version;
    grant.rules = rules_of(rules);
    answer_call(index, MESSAGE(GRANT, grant, &grant));
}

static void acknowledge_call(size_t index)
{
    Wire__Reported reported = WIRE__REPORTED__INIT;
    answer_call(index, MESSAGE(REPORTED, reported, &reported));
}

static void handle_request(struct request *request)
{
    struct ticket ticket;
    struct error error;
    assert_int_equal(ticket_parse(TICKET, &ticket, &error), 0);
    if (MESSAGE_IS(request->message, PULL))
        relay_pull(request, &ticket);
    else if (MESSAGE_IS(request->message, REPORT))
        relay_report(request, &ticket);
    else if (MESSAGE_IS(request->message, AWAIT))
        relay_await(request, &ticket);
    else
        relay_forward(request, &ticket);
}

/* Sends the request on a new connection, and returns that. */
static int ask_as(struct peer peer, const Wire__Message *request)
{
    assert_true(client_count < MAX_CLIENTS);
    int client = connect_as(peer);
    clients[client_count++] = client;
    send_request(client, request);
    return client;
}

static const struct peer local_rank = {.uid = USER};
static const struct peer daemon_below = {.uid = USER, .remote = true};

static int pull_as(struct peer peer, Wire__Launch launch, uint32_t have_version)
{
    Wire__Pull pull = WIRE__PULL__INIT;
    pull.launch = &launch;
    pull.have_version = have_version;
    return ask_as(peer, MESSAGE(PULL, pull, &pull));
}

static int pull_for(const char *launch_id)
{
    return pull_as(local_rank, launch_of(launch_id, LAUNCH_SIZE), 0);
}

static int report_rank(uint32_t rank, uint32_t version)
{
    Wire__Launch launch = launch_of("1.0", LAUNCH_SIZE);
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    receipt.host = "n1";
    receipt.ranks = &rank;
    receipt.n_ranks = 1;
    uint8_t matched_scopes = (uint8_t)(1U << rank);
    Wire__Report report = WIRE__REPORT__INIT;
    report.launch = &launch;
    report.version = version;
    report.receipts = (Wire__Receipt *[]){&receipt};
    report.n_receipts = 1;
    report.matched_scopes = (ProtobufCBinaryData){.len = 1, .data = &matched_scopes};
    return ask_as(local_rank, MESSAGE(REPORT, report, &report));
}

/* A daemon gives no host. */
static int await_parts(uint32_t parts, const char *host)
{
    Wire__Launch launch = launch_of("1.0", LAUNCH_SIZE);
    Wire__Await await = WIRE__AWAIT__INIT;
    await.launch = &launch;
    await.parts = parts;
    await.host = (char *)host;
    return ask_as(*host ? local_rank : daemon_below, MESSAGE(AWAIT, await, &await));
}

static void assert_granted(int client, uint32_t version, const char *rules)
{
    const Wire__Grant *grant = take_reply(client, WIRE__MESSAGE__BODY_GRANT)->grant;
    assert_int_equal(grant->version, version);
    assert_rules(grant->rules, rules);
}

static const Wire__Agreement *take_agreement(int client)
{
    return take_reply(client, WIRE__MESSAGE__BODY_AGREEMENT)->agreement;
}

struct timer_list {
    struct event *timers[MAX_TIMERS];
    size_t count;
};

static int collect_timer(const struct event_base *base, const struct event *event, void *arg)
{
    struct timer_list *list = arg;
    if (event_get_fd(event) < 0 && list->count < MAX_TIMERS)
        list->timers[list->count++] = (struct event *)event;
    return 0;
}

/* Does what a long wait would. */
static void fire_all_timers(void)
{
    struct timer_list list = {0};
    event_base_foreach_event(node.base, collect_timer, &list);
    for (size_t i = 0; i < list.count; i++)
        event_active(list.timers[i], EV_TIMEOUT, 0);
    run_loop();
}

static void the_pulls_of_a_launch_share_one_request(void **state)
{
    int first = pull_for("1.0");
    int second = pull_for("1.0");
    assert_int_equal(call_count, 1);
    assert_string_equal(calls[0].message->pull->ticket, TICKET);
    assert_false(has_reply(first));

    grant_call(0, 1, "one");
    assert_granted(first, 1, "one");
    assert_granted(second, 1, "one");
    assert_granted(pull_for("1.0"), 1, "one");
    assert_int_equal(call_count, 1);
}

static void each_launch_is_asked_about_but_a_version_crosses_once(void **state)
{
    int first = pull_for("1.0");
    int second = pull_for("2.0");
    assert_int_equal(call_count, 1);
    grant_call(0, 1, "one");
    assert_granted(first, 1, "one");
    assert_false(has_reply(second));

    assert_int_equal(call_count, 2);
    assert_string_equal(calls[1].message->pull->launch->id, "2.0");
    assert_int_equal(calls[1].message->pull->have_version, 1);
    grant_call(1, 1, "");
    assert_granted(second, 1, "one");

    assert_granted(pull_as(daemon_below, launch_of("1.0", LAUNCH_SIZE), 1), 1, "");
}

static void each_launch_keeps_its_version_when_a_newer_one_overtakes(void **state)
{
    pull_for("1.0");
    grant_call(0, 1, "one");
    int slow = pull_for("2.0");
    int fast = pull_for("3.0");
    grant_call(2, 2, "two");
    grant_call(1, 1, "");
    assert_granted(fast, 2, "two");
    assert_granted(slow, 1, "one");
    assert_granted(pull_for("1.0"), 1, "one");

    pull_for("4.0");
    assert_int_equal(calls[3].message->pull->have_version, 2);
    grant_call(3, 2, "");
}

static void a_failure_reaches_every_launch_that_waits_and_is_not_remembered(void **state)
{
    int waiting[] = {pull_for("1.0"), pull_for("1.0"), pull_for("2.0")};
    answer_call(0, FAILURE_MESSAGE(WIRE__CAUSE__NO_SUCH_MAP, "gone"));
    for (size_t i = 0; i < sizeof waiting / sizeof *waiting; i++)
        assert_string_equal(take_failure(waiting[i], WIRE__CAUSE__NO_SUCH_MAP)->text, "gone");
    assert_int_equal(call_count, 1);

    int later = pull_for("1.0");
    grant_call(1, 1, "one");
    assert_granted(later, 1, "one");
}

static void a_refusal_fails_only_its_own_launch(void **state)
{
    int refused = pull_for("1.0");
    int next = pull_for("2.0");
    answer_call(0, FAILURE_MESSAGE(WIRE__CAUSE__REFUSED, "no"));
    take_failure(refused, WIRE__CAUSE__REFUSED);
    grant_call(1, 1, "one");
    assert_granted(next, 1, "one");
}

static void an_answer_that_does_not_fit_is_a_failure_and_is_not_passed_on(void **state)
{
    int first = pull_for("1.0");
    int second = pull_for("2.0");
    grant_call(0, 1, "");
    take_failure(first, WIRE__CAUSE__REFUSED);
    answer_call(1, BARE_MESSAGE(DONE, done));
    take_failure(second, WIRE__CAUSE__REFUSED);
}

static void a_rank_that_disagrees_with_its_launch_is_refused(void **state)
{
    report_rank(0, 1);
    take_failure(report_rank(1, 2), WIRE__CAUSE__REFUSED);
    take_failure(pull_as(local_rank, launch_of("1.0", LAUNCH_SIZE + 1), 0), WIRE__CAUSE__REFUSED);
    acknowledge_call(0);
    assert_int_equal(call_count, 1);
}

static void users_are_kept_apart(void **state)
{
    pull_for("1.0");
    grant_call(0, 1, "secret");
    int stranger = pull_as((struct peer){.uid = OTHER_USER}, launch_of("1.0", LAUNCH_SIZE), 0);
    assert_false(has_reply(stranger));
    assert_int_equal(calls[1].call.user, OTHER_USER);
    assert_int_equal(calls[1].message->pull->have_version, 0);

    answer_call(1, FAILURE_MESSAGE(WIRE__CAUSE__NO_SUCH_MAP, "not yours"));
    take_failure(stranger, WIRE__CAUSE__NO_SUCH_MAP);
    assert_granted(pull_for("1.0"), 1, "secret");
}

static void a_user_at_the_quota_gets_no_new_entry(void **state)
{
    quota_set(RESOURCE_BYTES, 1024);
    take_failure(pull_for("1.0"), WIRE__CAUSE__REFUSED);
    quota_set(RESOURCE_BYTES, 0);
    assert_int_equal(call_count, 0);
    assert_int_equal(relay_map_count(), 0);
}

static void reports_are_merged_while_one_is_under_way(void **state)
{
    pull_for("1.0");
    grant_call(0, 1, "one");
    int first = report_rank(0, 1);
    int second = report_rank(1, 1);
    int third = report_rank(2, 1);
    assert_int_equal(call_count, 2);
    assert_false(has_reply(first));

    acknowledge_call(1);
    take_reply(first, WIRE__MESSAGE__BODY_REPORTED);
    assert_false(has_reply(second));
    assert_int_equal(call_count, 3);
    const Wire__Report *merged = calls[2].message->report;
    assert_int_equal(merged->version, 1);
    assert_int_equal(merged->n_receipts, 1);
    assert_int_equal(merged->receipts[0]->n_ranks, 2);
    assert_memory_equal(merged->receipts[0]->ranks, ((uint32_t[]){1, 2}), 2 * sizeof(uint32_t));
    assert_string_equal(merged->receipts[0]->transport, "tcp");
    assert_int_equal(merged->matched_scopes.data[0], 1 << 1 | 1 << 2);

    acknowledge_call(2);
    take_reply(second, WIRE__MESSAGE__BODY_REPORTED);
    take_reply(third, WIRE__MESSAGE__BODY_REPORTED);
    assert_int_equal(call_count, 3);
}

static void a_failed_report_fails_only_the_ranks_that_were_in_it(void **state)
{
    report_rank(0, 1);
    int second = report_rank(1, 1);
    int third = report_rank(2, 1);
    acknowledge_call(0);
    int fourth = report_rank(3, 1);
    answer_call(1, FAILURE_MESSAGE(WIRE__CAUSE__BUSY, "busy"));
    take_failure(second, WIRE__CAUSE__BUSY);
    take_failure(third, WIRE__CAUSE__BUSY);
    acknowledge_call(2);
    take_reply(fourth, WIRE__MESSAGE__BODY_REPORTED);
}

static void awaits_share_a_request_and_each_is_answered_when_its_parts_are_there(void **state)
{
    Wire__Agreement agreement = WIRE__AGREEMENT__INIT;
    int wants_root = await_parts(0, "n2");
    int rank = await_parts(WIRE__PART__EVERYONE, "n2");
    int daemon = await_parts(WIRE__PART__EVERYONE, "");
    assert_int_equal(call_count, 1);

    agreement.pending = true;
    answer_call(0, MESSAGE(AGREEMENT, agreement, &agreement));
    assert_false(has_reply(wants_root));
    assert_int_equal(calls[1].message->await->parts, 0);

    agreement.pending = false;
    agreement.root_host = "n1";
    answer_call(1, MESSAGE(AGREEMENT, agreement, &agreement));
    assert_string_equal(take_agreement(wants_root)->root_host, "n1");
    assert_false(has_reply(rank));
    assert_int_equal(calls[2].message->await->parts, WIRE__PART__EVERYONE);

    agreement.hosts = (char *[]){"n1", "n2"};
    agreement.n_hosts = 2;
    agreement.nodes = 2;
    answer_call(2, MESSAGE(AGREEMENT, agreement, &agreement));
    const Wire__Agreement *for_rank = take_agreement(rank);
    assert_int_equal(for_rank->node_rank, 1);
    assert_int_equal(for_rank->n_hosts, 0);
    assert_int_equal(take_agreement(daemon)->n_hosts, 2);

    assert_int_equal(take_agreement(await_parts(WIRE__PART__EVERYONE, "n1"))->nodes, 2);
    assert_int_equal(call_count, 3);
}

static void a_failed_await_reaches_every_waiter_with_its_hint(void **state)
{
    int first = await_parts(0, "n1");
    int second = await_parts(WIRE__PART__EVERYONE, "n1");
    Wire__Message *failure = FAILURE_MESSAGE(WIRE__CAUSE__REFUSED, "cause; hint");
    failure->failure->hint_length = strlen("; hint");
    answer_call(0, failure);
    assert_string_equal(take_failure(first, WIRE__CAUSE__REFUSED)->text, "cause; hint");
    assert_int_equal(take_failure(second, WIRE__CAUSE__REFUSED)->hint_length, strlen("; hint"));
}

static void a_waiter_is_told_to_ask_again_while_upstream_is_silent(void **state)
{
    int rank = await_parts(0, "n1");
    fire_all_timers();
    assert_true(take_agreement(rank)->pending);
    fire_all_timers();
    assert_int_equal(relay_map_count(), 1);
    answer_call(0, FAILURE_MESSAGE(WIRE__CAUSE__BUSY, "late"));
}

static void a_connection_that_goes_away_harms_nobody_else(void **state)
{
    pull_for("1.0");
    report_rank(0, 0);
    await_parts(0, "n1");
    while (client_count > 0)
        disconnect(clients[--client_count]);
    fire_all_timers();

    int stays = pull_for("1.0");
    assert_int_equal(call_count, 3);
    grant_call(0, 1, "one");
    acknowledge_call(1);
    answer_call(2, FAILURE_MESSAGE(WIRE__CAUSE__BUSY, "late"));
    assert_granted(stays, 1, "one");
}

static void only_the_first_daemon_forwards_an_owners_request(void **state)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    take_failure(ask_as(daemon_below, MESSAGE(WITHDRAW, withdraw, &name)),
                 WIRE__CAUSE__NO_SUCH_MAP);
    int owner = ask_as(local_rank, MESSAGE(WITHDRAW, withdraw, &name));
    assert_int_equal(call_count, 1);
    assert_true(calls[0].call.once);
    answer_call(0, BARE_MESSAGE(DONE, done));
    take_reply(owner, WIRE__MESSAGE__BODY_DONE);
}

/* After every test, the relay must forget all that it holds once it has gone unused. */
static int expire_and_check_for_leaks(void **state)
{
    while (client_count > 0)
        disconnect(clients[--client_count]);
    fire_all_timers();
    call_count = 0;
    arena_release(&test_arena);
    assert_int_equal(relay_map_count(), 0);
    assert_int_equal(quota_users(), 0);
    return 0;
}

#define RELAY_TEST(name) cmocka_unit_test_teardown(name, expire_and_check_for_leaks)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RELAY_TEST(the_pulls_of_a_launch_share_one_request),
        RELAY_TEST(each_launch_is_asked_about_but_a_version_crosses_once),
        RELAY_TEST(each_launch_keeps_its_version_when_a_newer_one_overtakes),
        RELAY_TEST(a_failure_reaches_every_launch_that_waits_and_is_not_remembered),
        RELAY_TEST(a_refusal_fails_only_its_own_launch),
        RELAY_TEST(an_answer_that_does_not_fit_is_a_failure_and_is_not_passed_on),
        RELAY_TEST(a_rank_that_disagrees_with_its_launch_is_refused),
        RELAY_TEST(users_are_kept_apart),
        RELAY_TEST(a_user_at_the_quota_gets_no_new_entry),
        RELAY_TEST(reports_are_merged_while_one_is_under_way),
        RELAY_TEST(a_failed_report_fails_only_the_ranks_that_were_in_it),
        RELAY_TEST(awaits_share_a_request_and_each_is_answered_when_its_parts_are_there),
        RELAY_TEST(a_failed_await_reaches_every_waiter_with_its_hint),
        RELAY_TEST(a_waiter_is_told_to_ask_again_while_upstream_is_silent),
        RELAY_TEST(a_connection_that_goes_away_harms_nobody_else),
        RELAY_TEST(only_the_first_daemon_forwards_an_owners_request),
    };
    node_init(DAEMON_SITE, 0);
    node.handle_request = handle_request;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
