/* Upstream's calls against a stub of link_dial. The stub only records each dial. A test then fails
 * it, or connects it to a bufferevent pair and plays the other daemon. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <event2/buffer.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/net/tree.h"
#include "daemon/net/upstream.h"
#include "proto/util/text.h"

#define CONTACT(host) "pt+m++" host "+7000"

enum {
    MAX_DIALS = 32,
    MAX_CALLS = 4,
    SHORT_MS = 150,  /* a timeout that a test waits for */
    LONG_MS = 60000, /* and one that it never reaches */
    HANG_SECONDS = 50,
};

static struct dial {
    char host[HOST_SIZE];
    link_dial_callback *done; /* NULL once the dial has ended */
    void *arg;
    struct bufferevent *near; /* upstream's end, which it frees */
    struct bufferevent *far;
} dials[MAX_DIALS];
static size_t dial_count;

static struct outcome {
    int answers;
    const Wire__Message *reply;
    const char *transport;
} outcomes[MAX_CALLS];
static size_t call_count;

static struct arena arena;

void link_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
               void *arg)
{
    assert_true(dial_count < MAX_DIALS);
    struct dial *dial = &dials[dial_count++];
    *dial = (struct dial){.done = done, .arg = arg};
    text_copy(dial->host, sizeof dial->host, contact->host);
}

/* Turning the loop */

static void run_loop(void)
{
    event_base_loop(node.base, EVLOOP_NONBLOCK);
}

static void await_event(void)
{
    assert_int_equal(event_base_loop(node.base, EVLOOP_ONCE), 0);
}

static struct dial *await_dial(size_t index, const char *host)
{
    while (dial_count <= index)
        await_event();
    assert_string_equal(dials[index].host, host);
    return &dials[index];
}

static const Wire__Message *await_answer(const struct outcome *outcome)
{
    while (!outcome->answers)
        await_event();
    return outcome->reply;
}

static const Wire__Failure *await_failure(const struct outcome *outcome, Wire__Cause cause)
{
    const Wire__Message *reply = await_answer(outcome);
    assert_true(MESSAGE_IS(reply, FAILURE));
    assert_int_equal(reply->failure->cause, cause);
    return reply->failure;
}

static void await_port(const struct outcome *outcome, uint32_t number)
{
    const Wire__Message *reply = await_answer(outcome);
    assert_true(MESSAGE_IS(reply, PORT));
    assert_int_equal(reply->port->number, number);
    assert_string_equal(outcome->transport, "tcp");
}

/* The caller's side */

static void record_answer(void *arg, const Wire__Message *reply, const char *transport)
{
    struct outcome *outcome = arg;
    outcome->answers++;
    outcome->reply = frame_copy(&reply->base, &arena);
    outcome->transport = transport;
}

static struct outcome *add_outcome(void)
{
    assert_true(call_count < MAX_CALLS);
    return &outcomes[call_count++];
}

static struct outcome *call_with(const char *contact, struct upstream_call options)
{
    struct contact origin;
    struct error error;
    struct outcome *outcome = add_outcome();
    assert_int_equal(contact_parse(contact, &origin, &error), 0);
    options.origin = &origin;
    options.answered = record_answer;
    options.arg = outcome;
    upstream_send(&options, BARE_MESSAGE(RESERVE_PORT, reserve_port));
    assert_int_equal(outcome->answers, 0);
    run_loop();
    return outcome;
}

static struct outcome *call_head(int64_t timeout_ms)
{
    return call_with(CONTACT("head"), (struct upstream_call){.timeout_ms = timeout_ms});
}

static struct outcome *call_head_once(void)
{
    return call_with(CONTACT("head"), (struct upstream_call){.timeout_ms = LONG_MS, .once = true});
}

static struct outcome *call_directly(const char *contact, int64_t timeout_ms)
{
    struct outcome *outcome = add_outcome();
    upstream_send_direct(contact, BARE_MESSAGE(RESERVE_PORT, reserve_port), timeout_ms,
                         record_answer, outcome);
    assert_int_equal(outcome->answers, 0);
    run_loop();
    return outcome;
}

/* The other daemon's side */

static void end_dial(struct dial *dial, const struct link_result *result)
{
    link_dial_callback *done = dial->done;
    dial->done = NULL;
    done(dial->arg, result);
    run_loop();
}

static void fail_dial(struct dial *dial, enum link_failure failure)
{
    struct link_result result = {.failure = failure};
    error_set(&result.error, "no luck");
    error_set_hint(&result.error, "try later");
    end_dial(dial, &result);
}

static struct dial *accept_dial(size_t index, const char *host)
{
    struct dial *dial = await_dial(index, host);
    struct bufferevent *pair[2];
    assert_int_equal(bufferevent_pair_new(node.base, 0, pair), 0);
    dial->near = pair[0];
    dial->far = pair[1];
    bufferevent_enable(dial->far, EV_READ | EV_WRITE);
    end_dial(dial, &(struct link_result){.stream = dial->near, .transport = "tcp"});
    return dial;
}

static bool is_open(const struct dial *dial)
{
    return dial->far && bufferevent_pair_get_partner(dial->far);
}

static void break_link(struct dial *dial)
{
    bufferevent_trigger_event(dial->near, BEV_EVENT_EOF | BEV_EVENT_READING, 0);
    run_loop();
}

static bool has_request(const struct dial *dial)
{
    return evbuffer_get_length(bufferevent_get_input(dial->far)) > 0;
}

/* Returns its id. */
static uint32_t await_request(const struct dial *dial)
{
    Wire__Message *request = NULL;
    struct error error;
    while (!has_request(dial))
        await_event();
    assert_int_equal(stream_receive(dial->far, FRAME_MAX_BYTES, &arena, &request, &error), 1);
    assert_true(MESSAGE_IS(request, RESERVE_PORT));
    assert_null(request->vouch);
    return request->id;
}

static void send_reply(const struct dial *dial, uint32_t id, Wire__Message *reply)
{
    reply->id = id;
    stream_send(dial->far, reply, NULL);
    run_loop();
}

/* The port's number tells the replies apart. */
static void send_port(const struct dial *dial, uint32_t id, uint32_t number)
{
    Wire__Port port = WIRE__PORT__INIT;
    port.number = number;
    send_reply(dial, id, MESSAGE(PORT, port, &port));
}

static void send_failure(const struct dial *dial, uint32_t id, Wire__Cause cause)
{
    send_reply(dial, id, FAILURE_MESSAGE(cause, "not now"));
}

/* Accepts the dial, and checks that a reply on it answers the call. */
static void serve_call(size_t index, const char *host, const struct outcome *outcome)
{
    struct dial *dial = accept_dial(index, host);
    send_port(dial, await_request(dial), 1);
    await_port(outcome, 1);
}

/* For a map of head, this node's ancestors are parent, grandparent and head. */
static void join_tree(void)
{
    static const struct tree_member members[] = {
        {"head", CONTACT("head")}, {"grandparent", CONTACT("grandparent")},
        {"n2", CONTACT("n2")},     {"parent", CONTACT("parent")},
        {"n4", CONTACT("n4")},     {"n5", CONTACT("n5")},
        {"n6", CONTACT("n6")},     {"self", CONTACT("self")},
    };
    tree_set_members(members, COUNT_OF(members), 2);
}

static int start_node(void **state)
{
    alarm(HANG_SECONDS);
    node_init(DAEMON_HOME, 0);
    text_copy(node.host, sizeof node.host, "self");
    return 0;
}

/* Every test ends with this check: each call has had one answer, and has left nothing behind. */
static int check_and_reset(void **state)
{
    for (size_t i = 0; i < dial_count; i++) {
        if (dials[i].done)
            fail_dial(&dials[i], LINK_DENIED);
        if (is_open(&dials[i]))
            break_link(&dials[i]);
        if (dials[i].far)
            bufferevent_free(dials[i].far);
    }
    run_loop();
    bool is_clean = event_base_get_num_events(node.base, EVENT_BASE_COUNT_ADDED) == 0;
    for (size_t i = 0; i < call_count; i++)
        is_clean = is_clean && outcomes[i].answers == 1;
    memset(outcomes, 0, sizeof outcomes);
    dial_count = 0;
    call_count = 0;
    tree_set_members(NULL, 0, 2);
    arena_release(&arena);
    return is_clean ? 0 : -1;
}

/* Links and replies */

static void calls_to_one_daemon_share_a_link(void **state)
{
    struct outcome *first = call_head(LONG_MS);
    struct outcome *while_dialling = call_head(LONG_MS);
    struct dial *dial = accept_dial(0, "head");
    send_port(dial, await_request(dial), 1);
    send_port(dial, await_request(dial), 2);
    await_port(first, 1);
    await_port(while_dialling, 2);

    struct outcome *while_idle = call_head(LONG_MS);
    send_port(dial, await_request(dial), 3);
    await_port(while_idle, 3);
    assert_int_equal(dial_count, 1);

    serve_call(1, "other",
               call_with(CONTACT("other"), (struct upstream_call){.timeout_ms = LONG_MS}));
}

static void replies_are_matched_by_id(void **state)
{
    struct outcome *first = call_head(LONG_MS);
    struct outcome *second = call_head(LONG_MS);
    struct dial *dial = accept_dial(0, "head");
    uint32_t first_id = await_request(dial);
    uint32_t second_id = await_request(dial);

    send_port(dial, second_id + 1, 9);
    send_port(dial, second_id, 2);
    send_port(dial, second_id, 9);
    await_port(second, 2);
    assert_int_equal(first->answers, 0);
    send_failure(dial, first_id, WIRE__CAUSE__STALE);
    await_failure(first, WIRE__CAUSE__STALE);
}

static void a_refused_link_fails_all_of_its_calls(void **state)
{
    struct outcome *first = call_head(LONG_MS);
    struct outcome *second = call_head(LONG_MS);
    struct dial *dial = accept_dial(0, "head");
    send_failure(dial, 0, WIRE__CAUSE__REFUSED);
    assert_string_equal(await_failure(first, WIRE__CAUSE__UNREACHABLE)->text, "not now");
    await_failure(second, WIRE__CAUSE__UNREACHABLE);
    assert_false(is_open(dial));
}

static void garbage_closes_the_link(void **state)
{
    struct outcome *outcome = call_head(LONG_MS);
    struct dial *dial = accept_dial(0, "head");
    bufferevent_write(dial->far, "HTTP/1.1 400", strlen("HTTP/1.1 400"));
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);
    assert_false(is_open(dial));
}

/* The tree */

static void dead_ancestors_are_passed_over_and_avoided(void **state)
{
    join_tree();
    struct outcome *outcome = call_head(LONG_MS);
    fail_dial(await_dial(0, "parent"), LINK_CLOSED);
    break_link(accept_dial(1, "grandparent"));
    serve_call(2, "head", outcome);

    struct outcome *later = call_head(LONG_MS);
    send_port(&dials[2], await_request(&dials[2]), 2);
    await_port(later, 2);
    assert_int_equal(dial_count, 3);
}

static void refusing_ancestors_are_passed_over(void **state)
{
    join_tree();
    struct outcome *outcome = call_head(LONG_MS);
    send_failure(accept_dial(0, "parent"), 0, WIRE__CAUSE__REFUSED);
    struct dial *grandparent = accept_dial(1, "grandparent");
    uint32_t id = await_request(grandparent);
    send_failure(grandparent, id, WIRE__CAUSE__UNREACHABLE);
    send_port(grandparent, id, 9); /* too late */
    serve_call(2, "head", outcome);
}

static void an_ancestor_may_say_that_the_map_has_ended(void **state)
{
    join_tree();
    struct outcome *outcome = call_head(LONG_MS);
    struct dial *parent = accept_dial(0, "parent");
    send_failure(parent, await_request(parent), WIRE__CAUSE__NO_SUCH_MAP);
    await_failure(outcome, WIRE__CAUSE__NO_SUCH_MAP);
    assert_int_equal(dial_count, 1);
}

/* Retries */

static void the_origin_is_tried_again(void **state)
{
    struct outcome *outcome = call_head(LONG_MS);
    fail_dial(await_dial(0, "head"), LINK_SILENT);
    break_link(accept_dial(1, "head"));
    struct dial *dial = accept_dial(2, "head");
    send_failure(dial, await_request(dial), WIRE__CAUSE__BUSY);
    send_port(dial, await_request(dial), 1);
    await_port(outcome, 1);
}

static void retries_end_at_the_timeout(void **state)
{
    struct outcome *outcome = call_head(SHORT_MS);
    for (size_t i = 0; !outcome->answers; i++)
        fail_dial(await_dial(i, "head"), LINK_SILENT);
    const Wire__Failure *failure = await_failure(outcome, WIRE__CAUSE__UNREACHABLE);
    assert_string_equal(failure->text, "no luck; try later");
    assert_int_equal(failure->hint_length, strlen("; try later"));
    assert_string_equal(outcome->transport, "");
}

static void a_silent_origin_times_out(void **state)
{
    struct outcome *outcome = call_head(SHORT_MS);
    struct dial *dial = accept_dial(0, "head");
    assert_string_equal(await_failure(outcome, WIRE__CAUSE__UNREACHABLE)->text,
                        "the daemon on head doesn't answer; check that node");
    assert_false(is_open(dial));
}

static void a_denied_dial_is_not_retried(void **state)
{
    struct outcome *outcome = call_head(LONG_MS);
    fail_dial(await_dial(0, "head"), LINK_DENIED);
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);
}

static void only_a_site_daemon_may_come_back(void **state)
{
    struct outcome *private = call_head(LONG_MS);
    fail_dial(await_dial(0, "head"), LINK_CLOSED);
    await_failure(private, WIRE__CAUSE__NO_SUCH_MAP);

    struct outcome *site = call_with("st+m++head+7417", (struct upstream_call){.timeout_ms = 1});
    fail_dial(await_dial(1, "head"), LINK_CLOSED);
    serve_call(2, "head", site);
}

static void a_once_call_is_never_sent_twice(void **state)
{
    join_tree();
    struct outcome *outcome = call_head_once();
    fail_dial(await_dial(0, "head"), LINK_SILENT); /* it wasn't sent, so it may be tried again */
    struct dial *dial = accept_dial(1, "head");
    await_request(dial);
    break_link(dial);
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);

    outcome = call_head_once();
    dial = accept_dial(2, "head");
    send_failure(dial, await_request(dial), WIRE__CAUSE__BUSY);
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);
    assert_false(has_request(dial));
}

/* Direct calls */

static void a_direct_call_has_a_link_of_its_own(void **state)
{
    join_tree();
    struct outcome *shared = call_head_once();
    struct outcome *direct = call_directly(CONTACT("head"), LONG_MS);
    break_link(accept_dial(0, "head"));
    await_failure(shared, WIRE__CAUSE__UNREACHABLE);
    serve_call(1, "head", direct);
    while (is_open(&dials[1]))
        await_event();
}

static void a_direct_call_is_tried_once(void **state)
{
    struct outcome *outcome = call_directly(CONTACT("head"), LONG_MS);
    fail_dial(await_dial(0, "head"), LINK_CLOSED);
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);

    outcome = call_directly(CONTACT("head"), SHORT_MS);
    accept_dial(1, "head");
    await_failure(outcome, WIRE__CAUSE__UNREACHABLE);

    await_failure(call_directly("nonsense", LONG_MS), WIRE__CAUSE__UNREACHABLE);
    assert_int_equal(dial_count, 2);
}

static void a_direct_call_gets_any_refusal_as_it_is(void **state)
{
    struct outcome *outcome = call_directly(CONTACT("head"), LONG_MS);
    struct dial *dial = accept_dial(0, "head");
    send_failure(dial, await_request(dial), WIRE__CAUSE__BUSY);
    await_failure(outcome, WIRE__CAUSE__BUSY);

    outcome = call_directly(CONTACT("head"), LONG_MS);
    send_failure(accept_dial(1, "head"), 0, WIRE__CAUSE__REFUSED);
    await_failure(outcome, WIRE__CAUSE__REFUSED);
}

#define UPSTREAM_TEST(name) cmocka_unit_test_teardown(name, check_and_reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        UPSTREAM_TEST(calls_to_one_daemon_share_a_link),
        UPSTREAM_TEST(replies_are_matched_by_id),
        UPSTREAM_TEST(a_refused_link_fails_all_of_its_calls),
        UPSTREAM_TEST(garbage_closes_the_link),
        UPSTREAM_TEST(dead_ancestors_are_passed_over_and_avoided),
        UPSTREAM_TEST(refusing_ancestors_are_passed_over),
        UPSTREAM_TEST(an_ancestor_may_say_that_the_map_has_ended),
        UPSTREAM_TEST(the_origin_is_tried_again),
        UPSTREAM_TEST(retries_end_at_the_timeout),
        UPSTREAM_TEST(a_silent_origin_times_out),
        UPSTREAM_TEST(a_denied_dial_is_not_retried),
        UPSTREAM_TEST(only_a_site_daemon_may_come_back),
        UPSTREAM_TEST(a_once_call_is_never_sent_twice),
        UPSTREAM_TEST(a_direct_call_has_a_link_of_its_own),
        UPSTREAM_TEST(a_direct_call_is_tried_once),
        UPSTREAM_TEST(a_direct_call_gets_any_refusal_as_it_is),
    };
    return cmocka_run_group_tests(tests, start_node, NULL);
}
