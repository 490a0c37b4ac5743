/* The exchange, with the test playing two launches, "a" and "b". */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/exchange/exchange.h"
#include "proto/wire/frame.h"

enum {
    MAX_MESSAGES = 64
};

struct launch {
    Step__Message *received[MAX_MESSAGES];
    size_t count;
    size_t taken;
};

static struct exchange *exchange;
static struct launch launches[2];
static struct arena arena;

static struct launch *launch_of(const char *job)
{
    return &launches[*job - 'a'];
}

static void receive(void *arg, const Step__Message *message)
{
    struct launch *launch = arg;
    assert_true(launch->count < MAX_MESSAGES);
    launch->received[launch->count++] = frame_copy(&message->base, &arena);
}

static bool has_message(const char *job)
{
    return launch_of(job)->taken < launch_of(job)->count;
}

static Step__Message *take_message(const char *job, Step__Message__BodyCase kind)
{
    assert_true(has_message(job));
    Step__Message *message = launch_of(job)->received[launch_of(job)->taken++];
    assert_int_equal(message->body_case, kind);
    return message;
}

static const Step__Answer *take_answer(const char *job)
{
    const Step__Routed *routed = take_message(job, STEP__MESSAGE__BODY_ROUTED)->routed;
    assert_string_equal(routed->to_job, job);
    return routed->answer;
}

static void add_job(char *name)
{
    Step__Job job = STEP__JOB__INIT;
    job.name = name;
    exchange_handle(exchange, launch_of(name), STEP_MESSAGE(JOB, job, &job));
}

static void end_job(char *name)
{
    exchange_handle(exchange, launch_of(name), STEP_MESSAGE(JOB_OVER, job_over, name));
}

static int set_up(void **state)
{
    memset(launches, 0, sizeof launches);
    exchange = exchange_create(receive);
    add_job("a");
    add_job("a@1");
    add_job("b");
    return 0;
}

static int tear_down(void **state)
{
    exchange_leave(exchange, &launches[0]);
    exchange_leave(exchange, &launches[1]);
    exchange_destroy(exchange);
    arena_release(&arena);
    return 0;
}

/* A request about one key. A published value is the publisher's job. */
struct call {
    char *job;
    Step__Routed__BodyCase kind;
    char *key; /* NULL for none */
    uint32_t rank;
    bool read_once;
    bool is_private;
    bool outlives_job;
    uint32_t wait_for;
};

#define PUBLISH STEP__ROUTED__BODY_PUBLISH
#define LOOKUP STEP__ROUTED__BODY_LOOKUP
#define UNPUBLISH STEP__ROUTED__BODY_UNPUBLISH

static void start_call(struct call call)
{
    Step__Name name = STEP__NAME__INIT;
    name.key = call.key;
    name.value = BYTES(call.job, strlen(call.job) + 1);
    Step__Names names = STEP__NAMES__INIT;
    names.names = (Step__Name *[]){&name};
    names.n_names = call.key ? 1 : 0;
    names.rank = call.rank;
    names.read_once = call.read_once;
    names.is_private = call.is_private;
    names.outlives_job = call.outlives_job;
    names.wait_for = call.wait_for;
    Step__Routed request = STEP__ROUTED__INIT;
    request.from_job = call.job;
    request.body_case = call.kind;
    request.publish = &names;
    exchange_handle(exchange, launch_of(call.job), STEP_MESSAGE(ROUTED, routed, &request));
}

/* For a call that is answered at once. */
#define ASSERT_CALL(RESULT, from, ...)                                                             \
    do {                                                                                           \
        start_call((struct call){.job = (from), .kind = __VA_ARGS__});                             \
        assert_int_equal(take_answer(from)->result, STEP__RESULT__##RESULT);                       \
    } while (0)

static void assert_finds(char *job, char *key, const char *publisher)
{
    start_call((struct call){.job = job, .kind = LOOKUP, .key = key});
    const Step__Answer *answer = take_answer(job);
    assert_int_equal(answer->n_names, 1);
    assert_string_equal(answer->names[0]->key, key);
    assert_string_equal(answer->names[0]->publisher->job, publisher);
    assert_string_equal((const char *)answer->names[0]->value.data, publisher);
}

static void a_name_belongs_to_the_rank_that_published_it(void **state)
{
    ASSERT_CALL(NOT_FOUND, "a", LOOKUP, .key = "x");
    ASSERT_CALL(OK, "a", PUBLISH, .key = "x", .rank = 1);
    ASSERT_CALL(OK, "a", PUBLISH, .key = "y", .rank = 1);
    ASSERT_CALL(OK, "a", PUBLISH, .key = "z", .rank = 2);
    ASSERT_CALL(DUPLICATE, "a", PUBLISH, .key = "x", .rank = 2);
    ASSERT_CALL(DUPLICATE, "a@1", PUBLISH, .key = "x", .rank = 1);
    ASSERT_CALL(NOT_FOUND, "a", UNPUBLISH, .key = "x", .rank = 2);
    ASSERT_CALL(NOT_FOUND, "a@1", UNPUBLISH, .key = "x", .rank = 1);
    ASSERT_CALL(OK, "a", UNPUBLISH, .key = "x", .rank = 1);
    ASSERT_CALL(NOT_FOUND, "a", LOOKUP, .key = "x");

    ASSERT_CALL(OK, "a", UNPUBLISH, .rank = 1);
    ASSERT_CALL(NOT_FOUND, "a", LOOKUP, .key = "y");
    assert_finds("a", "z", "a");
}

static void each_launch_finds_its_own_name_before_anothers(void **state)
{
    ASSERT_CALL(OK, "a", PUBLISH, .key = "server");
    assert_finds("b", "server", "a");
    ASSERT_CALL(OK, "b", PUBLISH, .key = "server");
    assert_finds("b", "server", "b");
    assert_finds("a@1", "server", "a");
    exchange_leave(exchange, launch_of("b"));
    assert_finds("a", "server", "a");
}

static void a_private_name_stays_in_its_job(void **state)
{
    ASSERT_CALL(OK, "a", PUBLISH, .key = "x", .is_private = true);
    ASSERT_CALL(NOT_FOUND, "a@1", LOOKUP, .key = "x");
    ASSERT_CALL(OK, "a@1", PUBLISH, .key = "x");
    assert_finds("a", "x", "a");
    ASSERT_CALL(NOT_FOUND, "b", LOOKUP, .key = "x", .is_private = true);
}

static void a_waiting_lookup_gets_its_name_and_may_use_it_up(void **state)
{
    start_call((struct call){.job = "b", .kind = LOOKUP, .key = "port", .wait_for = 1});
    ASSERT_CALL(OK, "a", PUBLISH, .key = "other");
    assert_false(has_message("b"));
    ASSERT_CALL(OK, "a", PUBLISH, .key = "port", .read_once = true);
    assert_int_equal(take_answer("b")->n_names, 1);
    ASSERT_CALL(NOT_FOUND, "b", LOOKUP, .key = "port");
}

static void a_job_takes_its_names_and_lookups_with_it(void **state)
{
    ASSERT_CALL(OK, "a@1", PUBLISH, .key = "brief");
    ASSERT_CALL(OK, "a@1", PUBLISH, .key = "lasting", .outlives_job = true);
    start_call((struct call){.job = "a@1", .kind = LOOKUP, .key = "port", .wait_for = 1});
    end_job("a@1");
    ASSERT_CALL(NOT_FOUND, "a", LOOKUP, .key = "brief");
    assert_finds("a", "lasting", "a@1");
    ASSERT_CALL(OK, "b", PUBLISH, .key = "port", .read_once = true);
    assert_finds("a", "port", "b");
    exchange_leave(exchange, launch_of("a"));
    ASSERT_CALL(NOT_FOUND, "b", LOOKUP, .key = "lasting");
}

static void enter_fence(char *job, char *other, uint64_t context)
{
    Step__Fence part = STEP__FENCE__INIT;
    part.tag = "connect";
    part.job = job;
    part.jobs = (char *[]){"a", other};
    part.n_jobs = 2;
    part.context = context;
    part.data = BYTES(job, 1);
    exchange_handle(exchange, launch_of(job), STEP_MESSAGE(FENCE, fence, &part));
}

static const Step__Fence *take_release(const char *job)
{
    return take_message(job, STEP__MESSAGE__BODY_RELEASE)->release;
}

static void fences_of_two_jobs_complete_in_order_with_one_context(void **state)
{
    enter_fence("b", "b", 1);
    enter_fence("b", "b", 2);
    assert_false(has_message("b"));
    for (uint64_t context = 1; context <= 2; context++) {
        enter_fence("a", "b", 9);
        const Step__Fence *release = take_release("a");
        assert_int_equal(release->context, context);
        assert_int_equal(release->outcome->n_jobs, 2);
        assert_memory_equal(release->data.data, "ab", 2);
        assert_int_equal(take_release("b")->context, context);
        assert_false(has_message("b"));
    }
}

static void ask_for_data(char *job, uint32_t id)
{
    Step__Routed request = STEP__ROUTED__INIT;
    request.from_job = "a";
    request.to_job = job;
    request.id = id;
    request.body_case = STEP__ROUTED__BODY_MODEX_OF;
    exchange_handle(exchange, launch_of("a"), STEP_MESSAGE(ROUTED, routed, &request));
}

static void whatever_waits_for_a_job_that_has_gone_gets_an_error(void **state)
{
    enter_fence("a", "b", 1);
    ask_for_data("b", 1);
    exchange_leave(exchange, launch_of("b"));
    assert_int_equal(take_release("a")->outcome->result, STEP__RESULT__UNREACHABLE);
    assert_int_equal(take_answer("a")->result, STEP__RESULT__NOT_FOUND);

    enter_fence("a", "b", 1);
    ask_for_data("b", 2);
    assert_int_equal(take_release("a")->outcome->result, STEP__RESULT__UNREACHABLE);
    assert_int_equal(take_answer("a")->result, STEP__RESULT__NOT_FOUND);
}

static void a_ranks_data_comes_with_its_jobs_description(void **state)
{
    ask_for_data("b", 7);
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.data = BYTES("data", 5);
    Step__Routed reply = step_reply(take_message("b", STEP__MESSAGE__BODY_ROUTED)->routed, &answer);
    reply.from_job = "b";
    /* A launch can't speak for another's job. */
    exchange_handle(exchange, launch_of("a"), STEP_MESSAGE(ROUTED, routed, &reply));
    assert_false(has_message("a"));
    exchange_handle(exchange, launch_of("b"), STEP_MESSAGE(ROUTED, routed, &reply));
    const Step__Answer *received = take_answer("a");
    assert_string_equal((const char *)received->data.data, "data");
    assert_string_equal(received->jobs[0]->name, "b");
}

#define EXCHANGE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        EXCHANGE_TEST(a_name_belongs_to_the_rank_that_published_it),
        EXCHANGE_TEST(each_launch_finds_its_own_name_before_anothers),
        EXCHANGE_TEST(a_private_name_stays_in_its_job),
        EXCHANGE_TEST(a_waiting_lookup_gets_its_name_and_may_use_it_up),
        EXCHANGE_TEST(a_job_takes_its_names_and_lookups_with_it),
        EXCHANGE_TEST(fences_of_two_jobs_complete_in_order_with_one_context),
        EXCHANGE_TEST(whatever_waits_for_a_job_that_has_gone_gets_an_error),
        EXCHANGE_TEST(a_ranks_data_comes_with_its_jobs_description),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
