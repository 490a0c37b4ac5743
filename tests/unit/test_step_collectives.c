/* Fences and routed requests, as one step serves them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/step/kvs/collectives.h"
#include "proto/util/io.h"
#include "tests/unit/step_testing.h"

/* What a rank of the step has been told. */
struct heard {
    int count;
    Step__Result result;
    char text[32]; /* the data, or the first name's value */
};

static void record_answer(void *arg, const Step__Answer *answer)
{
    struct heard *heard = arg;
    ProtobufCBinaryData data = answer->n_names ? answer->names[0]->value : answer->data;
    heard->count++;
    heard->result = answer->result;
    snprintf(heard->text, sizeof heard->text, "%.*s", (int)data.len,
             data.len ? (const char *)data.data : "");
}

static Step__Fence fence_with(const char *data)
{
    Step__Fence part = STEP__FENCE__INIT;
    part.data = BYTES(data, strlen(data));
    return part;
}

static void enter_fence(struct fixture *f, Step__Fence part, struct heard *heard)
{
    collectives_fence(f->job->collectives, &part,
                      (struct collectives_callback){record_answer, heard, 0});
}

static void send_fence(struct channel *child, Step__Fence part)
{
    send_message(child, STEP_MESSAGE(FENCE, fence, &part));
}

static void the_root_releases_a_fence_with_everybodys_data(void **state)
{
    struct fixture *f = *state;
    struct heard heard = {0};
    describe_launch(f, 0, 3);
    create_running_job(f);
    send_fence(&f->children[0], fence_with("a"));
    enter_fence(f, fence_with("b"), &heard);
    expect_nothing(f, &f->children[0]);
    assert_int_equal(heard.count, 0);

    send_fence(&f->children[1], fence_with("c"));
    assert_bytes_equal(EXPECT(f, &f->children[0], RELEASE)->release->data, "abc");
    assert_bytes_equal(EXPECT(f, &f->children[1], RELEASE)->release->data, "abc");
    assert_int_equal(heard.count, 1);
    assert_string_equal(heard.text, "abc");
    expect_nothing(f, &f->parent);
}

static void an_inner_step_merges_a_fence_and_waits_for_its_release(void **state)
{
    struct fixture *f = *state;
    struct heard heard = {0};
    describe_launch(f, 1, 3);
    create_running_job(f);
    enter_fence(f, fence_with("a"), &heard);
    send_fence(&f->children[0], fence_with("b"));
    assert_bytes_equal(EXPECT(f, &f->parent, FENCE)->fence->data, "ab");
    assert_int_equal(heard.count, 0);

    Step__Fence release = fence_with("abc");
    send_message(&f->parent, STEP_MESSAGE(RELEASE, release, &release));
    assert_bytes_equal(EXPECT(f, &f->children[0], RELEASE)->release->data, "abc");
    assert_string_equal(heard.text, "abc");
}

static void a_fence_of_some_ranks_leaves_the_other_children_out(void **state)
{
    struct fixture *f = *state;
    struct heard heard = {0};
    describe_launch(f, 0, 3);
    create_running_job(f);
    Step__Fence part = fence_with("x");
    part.ranks = (uint32_t[]){0, 2};
    part.n_ranks = 2;
    enter_fence(f, part, &heard);
    send_fence(&f->children[1], part);
    assert_string_equal(heard.text, "xx");
    EXPECT(f, &f->children[1], RELEASE);
    expect_nothing(f, &f->children[0]);
}

static void a_fence_that_waits_for_an_ended_rank_fails_the_job(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    create_running_job(f);
    send_fence(&f->children[0], fence_with(""));
    send_done(&f->children[1], false);
    expect_failure(f, "rank 2 on n2 has ended, but other ranks wait for it; did it call MPI_Init?");
}

static void report_death(struct channel *child, uint32_t rank)
{
    Step__Process source = STEP__PROCESS__INIT;
    source.rank = rank;
    Step__Event death = STEP__EVENT__INIT;
    death.source = &source;
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.death = &death;
    send_message(child, STEP_MESSAGE(FAILURE, failure, &failure));
}

static void fences_go_on_without_a_failed_rank_in_a_job_that_keeps_going(void **state)
{
    struct fixture *f = *state;
    struct heard heard = {0};
    describe_launch(f, 0, 3);
    create_running_job(f);
    enter_fence(f, fence_with("a"), &heard);
    send_fence(&f->children[0], fence_with("b"));
    report_death(&f->children[1], 2);
    assert_non_null(EXPECT(f, &f->parent, FAILURE)->failure->death);
    assert_string_equal(heard.text, "ab");

    /* What its server still sends for it is no part of the next fence. */
    send_fence(&f->children[1], fence_with("late"));
    enter_fence(f, fence_with("c"), &heard);
    send_fence(&f->children[0], fence_with("d"));
    assert_string_equal(heard.text, "cd");
    expect_nothing(f, &f->parent);
    expect_nothing(f, &f->children[1]);
}

static void a_fence_of_several_jobs_is_released_by_the_head(void **state)
{
    struct fixture *f = *state;
    struct heard heard = {0};
    describe_launch(f, 0, 1);
    create_running_job(f);
    Step__Fence part = fence_with("");
    part.tag = "connect";
    part.jobs = (char *[]){"one", "other"};
    part.n_jobs = 2;
    enter_fence(f, part, &heard);
    Step__Fence *sent = EXPECT(f, &f->parent, FENCE)->fence;
    assert_int_equal(sent->n_jobs, 2);
    assert_int_equal(heard.count, 0);

    Step__Answer outcome = STEP__ANSWER__INIT;
    outcome.result = STEP__RESULT__UNREACHABLE;
    sent->outcome = &outcome;
    send_message(&f->parent, STEP_MESSAGE(RELEASE, release, sent));
    assert_int_equal(heard.result, STEP__RESULT__UNREACHABLE);
}

static void start_lookup(struct fixture *f, uint32_t timeout_s, struct heard *heard)
{
    Step__Names names = STEP__NAMES__INIT;
    Step__Routed request = STEP__ROUTED__INIT;
    request.body_case = STEP__ROUTED__BODY_LOOKUP;
    request.lookup = &names;
    collectives_request(f->job->collectives, &request,
                        (struct collectives_callback){record_answer, heard, timeout_s});
}

static void send_answer(struct fixture *f, uint32_t to, uint32_t id, const char *data)
{
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.data = BYTES(data, strlen(data));
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.to = to;
    routed.id = id;
    routed.body_case = STEP__ROUTED__BODY_ANSWER;
    routed.answer = &answer;
    send_message(&f->parent, STEP_MESSAGE(ROUTED, routed, &routed));
}

static void a_late_answer_is_not_taken_for_the_next_requests(void **state)
{
    struct fixture *f = *state;
    struct heard first = {0};
    struct heard second = {0};
    describe_launch(f, 1, 2);
    create_running_job(f);
    start_lookup(f, 1, &first);
    const Step__Routed *request = EXPECT(f, &f->parent, ROUTED)->routed;
    assert_string_equal(request->to_job, STEP_TO_HEAD);
    assert_int_equal(request->from, 1);
    io_sleep_ms(1010);
    driver_tick(f->job);
    assert_int_equal(first.result, STEP__RESULT__TIMED_OUT);

    start_lookup(f, 0, &second);
    uint32_t second_id = EXPECT(f, &f->parent, ROUTED)->routed->id;
    send_answer(f, 1, request->id, "late");
    send_answer(f, 1, 1000, "never asked for");
    assert_int_equal(first.count, 1);
    assert_int_equal(second.count, 0);
    send_answer(f, 1, second_id, "b");
    assert_string_equal(second.text, "b");
}

static void a_message_for_another_step_is_passed_along(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 1, 4);
    create_running_job(f);
    send_answer(f, 3, 1, "for n3");
    assert_bytes_equal(EXPECT(f, &f->children[1], ROUTED)->routed->answer->data, "for n3");
    expect_nothing(f, &f->children[0]);
}

static void a_rank_that_never_started_has_no_data(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    create_running_job(f);
    Step__Routed request = STEP__ROUTED__INIT;
    request.from = 1;
    request.id = 5;
    request.body_case = STEP__ROUTED__BODY_MODEX_OF;
    send_message(&f->children[0], STEP_MESSAGE(ROUTED, routed, &request));
    const Step__Routed *reply = EXPECT(f, &f->children[0], ROUTED)->routed;
    assert_int_equal(reply->id, 5);
    assert_int_equal(reply->answer->result, STEP__RESULT__NOT_FOUND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP_TEST(the_root_releases_a_fence_with_everybodys_data),
        STEP_TEST(an_inner_step_merges_a_fence_and_waits_for_its_release),
        STEP_TEST(a_fence_of_some_ranks_leaves_the_other_children_out),
        STEP_TEST(a_fence_that_waits_for_an_ended_rank_fails_the_job),
        STEP_TEST(fences_go_on_without_a_failed_rank_in_a_job_that_keeps_going),
        STEP_TEST(a_fence_of_several_jobs_is_released_by_the_head),
        STEP_TEST(a_late_answer_is_not_taken_for_the_next_requests),
        STEP_TEST(a_message_for_another_step_is_passed_along),
        STEP_TEST(a_rank_that_never_started_has_no_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
