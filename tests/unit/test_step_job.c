/* A job on one step from start to done, and which of its failures is the one that goes up. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <signal.h>

#include "daemon/step/job/first_error.h"
#include "tests/unit/step_testing.h"

static void send_started(struct channel *child)
{
    Step__Started started = STEP__STARTED__INIT;
    send_message(child, STEP_MESSAGE(STARTED, started, &started));
}

static void end_job(struct fixture *f)
{
    Step__Signal signal = STEP__SIGNAL__INIT;
    signal.number = SIGTERM;
    signal.ends_job = true;
    signal.grace_ms = 60000;
    send_message(&f->parent, STEP_MESSAGE(SIGNAL, signal, &signal));
    for (uint32_t i = 0; i < f->overlay.child_count; i++)
        EXPECT(f, &f->children[i], SIGNAL);
}

static void started_and_done_each_wait_for_every_child(void **state)
{
    struct fixture *f = *state;
    describe_bare_root(f);
    create_job(f);
    driver_start_job(f->job);
    send_started(&f->children[0]);
    expect_nothing(f, &f->parent);
    send_started(&f->children[1]);
    EXPECT(f, &f->parent, STARTED);

    send_done(&f->children[1], false);
    expect_nothing(f, &f->parent);
    send_done(&f->children[0], false);
    assert_false(EXPECT(f, &f->parent, DONE)->done->must_restart);
    driver_advance(f->job);
    expect_nothing(f, &f->parent);
}

static void a_spent_child_spends_its_parent(void **state)
{
    struct fixture *f = *state;
    describe_bare_root(f);
    create_job(f);
    driver_start_job(f->job);
    send_done(&f->children[0], true);
    send_done(&f->children[1], false);
    assert_true(EXPECT(f, &f->parent, DONE)->done->must_restart);
}

static void a_lost_child_counts_as_done_and_never_as_started(void **state)
{
    struct fixture *f = *state;
    describe_bare_root(f);
    create_job(f);
    driver_start_job(f->job);
    hang_up(&f->children[0]);
    expect_failure(f, "lost n1: its rankenvd or rankenv-step has gone");
    send_started(&f->children[1]);
    send_done(&f->children[1], false);
    assert_true(EXPECT(f, &f->parent, DONE)->done->must_restart);
}

static void a_held_job_waits_for_go(void **state)
{
    struct fixture *f = *state;
    describe_bare_root(f);
    f->spec.starts_held = true;
    create_job(f);
    driver_start_job(f->job);
    Step__Placed placed = STEP__PLACED__INIT;
    send_message(&f->children[0], STEP_MESSAGE(PLACED, placed, &placed));
    EXPECT(f, &f->parent, PLACED);
    expect_nothing(f, &f->children[0]);

    send_message(&f->parent, STEP_MESSAGE(GO, go, true));
    for (int i = 0; i < 2; i++) {
        EXPECT(f, &f->children[i], GO);
        send_started(&f->children[i]);
    }
    EXPECT(f, &f->parent, STARTED);
}

static void a_held_job_that_is_ended_is_done_without_starting(void **state)
{
    struct fixture *f = *state;
    describe_bare_root(f);
    f->spec.starts_held = true;
    create_job(f);
    driver_start_job(f->job);
    end_job(f);
    send_done(&f->children[0], false);
    send_done(&f->children[1], false);
    EXPECT(f, &f->parent, DONE);
}

static void a_node_that_cannot_prepare_fails_and_is_done(void **state)
{
    struct fixture *f = *state;
    Step__Map map = STEP__MAP__INIT;
    map.rules = BYTES("\xff\xff", 2);
    describe_launch(f, 0, 1);
    f->spec.maps = (Step__Map *[]){&map};
    f->spec.n_maps = 1;
    create_job(f);
    driver_start_job(f->job);
    const Step__Failure *failure = EXPECT(f, &f->parent, FAILURE)->failure;
    assert_int_equal(failure->status, EXIT_OWN_FAILURE);
    assert_non_null(text_after(failure->text, "n0: "));
    EXPECT(f, &f->parent, DONE);
    assert_int_equal(f->job->ranks[0].pid, 0);
}

static void only_the_first_failure_goes_up_but_every_lost_node_does(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    create_running_job(f);
    send_failure(&f->children[0], STEP__FAULT__FAULT_DEATH, "first");
    send_failure(&f->children[1], STEP__FAULT__FAULT_DEATH, "second");
    first_error_report(f->job, 1, "third");
    expect_failure(f, "first");
    expect_nothing(f, &f->parent);
    hang_up(&f->children[1]);
    assert_true(EXPECT(f, &f->parent, FAILURE)->failure->lost);
}

static void answer_poll(struct channel *child)
{
    send_message(child, STEP_MESSAGE(STATUS_REPLY, status_reply, true));
}

static void the_root_holds_an_abort_until_all_have_been_polled(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    create_running_job(f);
    send_failure(&f->children[0], STEP__FAULT__FAULT_ABORT, "abort");
    EXPECT(f, &f->children[0], STATUS_POLL);
    EXPECT(f, &f->children[1], STATUS_POLL);
    answer_poll(&f->children[0]);
    answer_poll(&f->children[0]);
    expect_nothing(f, &f->parent);
    /* A child that is done has nothing more to say. */
    send_done(&f->children[1], false);
    assert_int_equal(expect_failure(f, "abort")->fault, STEP__FAULT__FAULT_ABORT);

    send_failure(&f->children[0], STEP__FAULT__FAULT_DEATH, "too late");
    expect_nothing(f, &f->parent);
}

static void a_death_found_by_the_poll_replaces_the_abort(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    create_running_job(f);
    send_failure(&f->children[0], STEP__FAULT__FAULT_ABORT, "abort");
    send_failure(&f->children[1], STEP__FAULT__FAULT_DEATH, "death");
    answer_poll(&f->children[0]);
    answer_poll(&f->children[1]);
    expect_failure(f, "death");
    expect_nothing(f, &f->parent);
}

static void an_inner_step_sends_an_abort_at_once_and_then_a_death(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 1, 3);
    create_running_job(f);
    first_error_report_abort(&f->job->ranks[0], 7, "bad input", NULL, NULL);
    assert_int_equal(
        expect_failure(f, "rank 1 on n1 aborted the job with code 7: bad input")->status, 7);
    first_error_report_death(&f->job->ranks[0], 7, &(struct error){.text = "its own exit"});

    send_message(&f->parent, STEP_MESSAGE(STATUS_POLL, status_poll, true));
    EXPECT(f, &f->children[0], STATUS_POLL);
    expect_nothing(f, &f->parent);
    send_failure(&f->children[0], STEP__FAULT__FAULT_DEATH, "death");
    answer_poll(&f->children[0]);
    expect_failure(f, "death");
    EXPECT(f, &f->parent, STATUS_REPLY);
}

static void count_call(void *count)
{
    ++*(int *)count;
}

static void an_aborting_rank_is_answered_only_when_the_job_ends(void **state)
{
    struct fixture *f = *state;
    int acknowledged = 0;
    describe_launch(f, 0, 1);
    create_running_job(f);
    first_error_report_abort(&f->job->ranks[0], 256, "", count_call, &acknowledged);
    assert_int_equal(expect_failure(f, "rank 0 on n0 aborted the job with code 256")->status, 1);
    assert_int_equal(acknowledged, 0);
    end_job(f);
    assert_int_equal(acknowledged, 1);
    first_error_report_abort(&f->job->ranks[0], 1, "", count_call, &acknowledged);
    assert_int_equal(acknowledged, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP_TEST(started_and_done_each_wait_for_every_child),
        STEP_TEST(a_spent_child_spends_its_parent),
        STEP_TEST(a_lost_child_counts_as_done_and_never_as_started),
        STEP_TEST(a_held_job_waits_for_go),
        STEP_TEST(a_held_job_that_is_ended_is_done_without_starting),
        STEP_TEST(a_node_that_cannot_prepare_fails_and_is_done),
        STEP_TEST(only_the_first_failure_goes_up_but_every_lost_node_does),
        STEP_TEST(the_root_holds_an_abort_until_all_have_been_polled),
        STEP_TEST(a_death_found_by_the_poll_replaces_the_abort),
        STEP_TEST(an_inner_step_sends_an_abort_at_once_and_then_a_death),
        STEP_TEST(an_aborting_rank_is_answered_only_when_the_job_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
