/* The decisions of a native launch, driven by messages and a clock of our own, with no ranks. */
/* Also compile: client/cli/launch/session.c client/backend/plan.c */
/* Also compile: client/cli/launch/resource_report.c */
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "client/cli/launch/session.h"

enum {
    START_MS = 1000,
    GRACE_MS = 3000,
    IDLE_TIMEOUT_MS = 6000,
};

/* Two hosts with a rank each. The root step is on a third machine, so rank 0 is at tree node 1. */
static struct fixture {
    struct plan plan;
    Step__Job job;
    struct session session;
    int64_t now;
    struct buffer actions; /* what the session has done, each followed by ";" */
    char *report;
    size_t report_size;
} fixture;

static void record_message(void *arg, const Step__Message *message)
{
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_JOB:
        buffer_add_text(&fixture.actions, "job;");
        break;
    case STEP__MESSAGE__BODY_GO:
        buffer_add_text(&fixture.actions, "go;");
        break;
    case STEP__MESSAGE__BODY_CREDIT:
        buffer_format(&fixture.actions, "credit %u;", message->credit);
        break;
    case STEP__MESSAGE__BODY_SIGNAL:
        if (message->signal->ends_job)
            buffer_format(&fixture.actions, "end by %u in %u;", message->signal->number,
                          message->signal->grace_ms);
        else
            buffer_format(&fixture.actions, "signal %u;", message->signal->number);
        break;
    case STEP__MESSAGE__BODY_ROUTED:
        assert_int_equal(message->routed->to, 1);
        if (message->routed->body_case == STEP__ROUTED__BODY_INPUT)
            buffer_format(&fixture.actions, "input %zu;", message->routed->input.len);
        else
            buffer_format(&fixture.actions, "resize %u;", message->routed->resize->rows);
        break;
    default:
        fail_msg("the session sent message %d", message->body_case);
    }
}

static void record_output(void *arg, const Step__Output *output, size_t credit)
{
    buffer_format(&fixture.actions, "print %zu;", credit);
}

static void record_silence(void *arg, const char *text)
{
    buffer_format(&fixture.actions, "%s;", text);
}

static void record_finish(void *arg, const char *message)
{
    if (message)
        buffer_format(&fixture.actions, "finish: %s;", message);
    else
        buffer_add_text(&fixture.actions, "finish;");
}

static int64_t read_clock(void)
{
    return fixture.now;
}

static const struct session_ops recording_ops = {
    .send = record_message,
    .print_output = record_output,
    .report = record_silence,
    .finish = record_finish,
    .now_ms = read_clock,
};

/* Checks all that the session has done since the last check. */
#define assert_actions(...)                                                                        \
    do {                                                                                           \
        struct buffer wanted = {0};                                                                \
        buffer_format(&wanted, __VA_ARGS__);                                                       \
        assert_string_equal(buffer_text(&fixture.actions), buffer_text(&wanted));                  \
        buffer_release(&wanted);                                                                   \
        buffer_release(&fixture.actions);                                                          \
    } while (0)

#define assert_no_action() assert_string_equal(buffer_text(&fixture.actions), "")

static int set_up(void **state)
{
    struct error error;
    fixture = (struct fixture){
        .plan = {.size = 2, .grace_s = GRACE_MS / 1000}, .job = STEP__JOB__INIT, .now = START_MS};
    assert_int_equal(hosts_add(&fixture.plan.hosts, "n1", 1, &error), 0);
    assert_int_equal(hosts_add(&fixture.plan.hosts, "n2", 1, &error), 0);
    fixture.job.head_node = 2;
    fixture.job.idle_timeout_ms = IDLE_TIMEOUT_MS;
    fixture.session = (struct session){
        .ops = &recording_ops,
        .plan = &fixture.plan,
        .job = &fixture.job,
        .resource_report = open_memstream(&fixture.report, &fixture.report_size),
    };
    return 0;
}

static int tear_down(void **state)
{
    session_release(&fixture.session);
    fclose(fixture.session.resource_report);
    free(fixture.report);
    hosts_release(&fixture.plan.hosts);
    buffer_release(&fixture.actions);
    return 0;
}

static void start_job(void)
{
    session_start(&fixture.session);
    assert_actions("job;");
}

static void receive(const Step__Message *message)
{
    session_on_message(&fixture.session, message, 0);
}

static void receive_failure(uint32_t status, const char *text, bool lost)
{
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.status = status;
    failure.text = (char *)text;
    failure.lost = lost;
    receive(STEP_MESSAGE(FAILURE, failure, &failure));
}

static void receive_done(void)
{
    Step__Done done = STEP__DONE__INIT;
    receive(STEP_MESSAGE(DONE, done, &done));
}

static void receive_output(bool is_error, size_t frame_size)
{
    Step__Output output = STEP__OUTPUT__INIT;
    output.is_error = is_error;
    session_on_message(&fixture.session, STEP_MESSAGE(OUTPUT, output, &output), frame_size);
}

static void receive_node_ready(uint32_t rank, const char *cpus, const char *gpus)
{
    Step__Resources resources = STEP__RESOURCES__INIT;
    resources.rank = rank;
    resources.cpus = (char *)cpus;
    resources.gpus = (char *)gpus;
    Step__Placed node = STEP__PLACED__INIT;
    node.ranks = (Step__Resources *[]){&resources};
    node.n_ranks = 1;
    receive(STEP_MESSAGE(PLACED, placed, &node));
}

/* Returns whether the session gives up at that time. */
static bool advance_to(int64_t now)
{
    fixture.now = now;
    return session_check_deadlines(&fixture.session);
}

static const char *resource_report(void)
{
    fflush(fixture.session.resource_report);
    return fixture.report;
}

static void a_job_that_succeeds_ends_with_0_and_no_message(void **state)
{
    start_job();
    assert_int_equal(session_next_deadline(&fixture.session), 0);
    receive_done();
    assert_actions("finish;");
    assert_int_equal(fixture.session.status, 0);
    assert_false(fixture.session.lost_a_node);
}

static void the_first_failure_decides_the_status_and_ends_the_job(void **state)
{
    start_job();
    receive_failure(7, "rank 1 exited with 7", false);
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    receive_failure(128 + SIGTERM, "rank 0 was killed", false);
    assert_no_action();
    assert_false(fixture.session.is_over);
    receive_done();
    assert_actions("finish: rank 1 exited with 7;");
    assert_int_equal(fixture.session.status, 7);
}

static void a_lost_node_shortens_the_grace(void **state)
{
    start_job();
    receive_failure(EXIT_OWN_FAILURE, "lost n2", true);
    assert_actions("end by %d in %d;", SIGTERM, IDLE_TIMEOUT_MS / 4);
    assert_true(fixture.session.lost_a_node);
}

static void a_lost_root_ends_the_session_at_once(void **state)
{
    fixture.job.has_input = true;
    start_job();
    session_on_root_lost(&fixture.session, "lost n0");
    assert_actions("end by %d in 0;finish: lost n0;", SIGTERM);
    assert_int_equal(fixture.session.status, EXIT_OWN_FAILURE);
    assert_true(fixture.session.lost_a_node);
    assert_false(session_wants_input(&fixture.session));

    session_on_signal(&fixture.session, SIGUSR1);
    session_on_output_written(&fixture.session, SESSION_OUTPUT_WINDOW);
    assert_no_action();
}

static void a_lost_root_does_not_hide_an_earlier_failure(void **state)
{
    start_job();
    receive_failure(3, "rank 0 exited with 3", false);
    session_on_root_lost(&fixture.session, "lost n0");
    assert_actions("end by %d in %d;finish: rank 0 exited with 3;", SIGTERM, GRACE_MS);
    assert_int_equal(fixture.session.status, 3);
}

static void some_signals_are_only_passed_on(void **state)
{
    const int signals[] = {SIGUSR1, SIGUSR2, SIGSTOP, SIGCONT};
    start_job();
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        session_on_signal(&fixture.session, signals[i]);
        assert_actions("signal %d;", signals[i]);
    }
    assert_int_equal(fixture.session.ending_since, 0);
    assert_int_equal(session_next_deadline(&fixture.session), 0);
}

static void a_death_by_the_users_signal_is_not_reported(void **state)
{
    start_job();
    session_on_signal(&fixture.session, SIGINT);
    assert_actions("end by %d in %d;", SIGINT, GRACE_MS);
    receive_failure(128 + SIGINT, "rank 0 was killed", false);
    receive_done();
    assert_actions("finish;");
    assert_int_equal(fixture.session.status, 128 + SIGINT);
}

static void ranks_that_handle_the_signal_may_still_succeed(void **state)
{
    start_job();
    session_on_signal(&fixture.session, SIGTERM);
    receive_done();
    assert_actions("end by %d in %d;finish;", SIGTERM, GRACE_MS);
    assert_int_equal(fixture.session.status, 0);
}

static void a_second_ctrl_c_kills_at_once(void **state)
{
    start_job();
    session_on_signal(&fixture.session, SIGINT);
    fixture.now += 100;
    session_on_signal(&fixture.session, SIGINT);
    assert_actions("end by %d in %d;end by %d in 0;", SIGINT, GRACE_MS, SIGKILL);
    assert_int_equal(session_next_deadline(&fixture.session), fixture.now + SESSION_GIVE_UP_MS);
    receive_failure(128 + SIGKILL, "rank 0 was killed", false);
    receive_done();
    assert_actions("finish: rank 0 was killed;");
    assert_int_equal(fixture.session.status, 128 + SIGINT);
}

static void a_second_sigterm_keeps_the_grace_and_the_deadline(void **state)
{
    const int64_t give_up_at = START_MS + GRACE_MS + SESSION_GIVE_UP_MS;
    start_job();
    session_on_signal(&fixture.session, SIGTERM);
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    fixture.now += 100;
    session_on_signal(&fixture.session, SIGTERM);
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    assert_false(advance_to(give_up_at - 1));
    assert_true(advance_to(give_up_at));
    assert_int_equal(fixture.session.status, 128 + SIGTERM);
}

static void a_signal_frees_us_from_a_stuck_reader_and_keeps_the_status(void **state)
{
    start_job();
    receive_failure(7, "failed", false);
    receive_done();
    assert_actions("end by %d in %d;finish: failed;", SIGTERM, GRACE_MS);
    session_on_signal(&fixture.session, SIGTERM);
    assert_no_action();
    assert_true(advance_to(START_MS + SESSION_GIVE_UP_MS));
    assert_int_equal(fixture.session.status, 7);
}

static void an_interactive_rank_gets_resizes_and_dies_quietly_of_ctrl_c(void **state)
{
    Step__Size size = STEP__SIZE__INIT;
    size.rows = 50;
    start_job();
    session_on_resize(&fixture.session, &size);
    assert_no_action();

    fixture.job.is_interactive = true;
    session_on_resize(&fixture.session, &size);
    assert_actions("resize 50;");
    receive_failure(128 + SIGINT, "rank 0 was killed", false);
    receive_done();
    assert_actions("end by %d in %d;finish;", SIGTERM, GRACE_MS);
}

static void the_time_limit_ends_the_job_with_124(void **state)
{
    fixture.plan.time_limit_s = 60;
    start_job();
    assert_int_equal(session_next_deadline(&fixture.session), START_MS + 60000);
    assert_false(advance_to(START_MS + 59999));
    assert_no_action();
    assert_false(advance_to(START_MS + 60000));
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    assert_int_equal(session_next_deadline(&fixture.session), 0);
    receive_failure(128 + SIGTERM, "rank 0 was killed", false);
    receive_done();
    assert_actions("finish: the job was ended at its time limit of 60 s;");
    assert_int_equal(fixture.session.status, EXIT_TIME_LIMIT);
}

static void the_time_limit_does_not_cover_a_slow_reader(void **state)
{
    fixture.plan.time_limit_s = 1;
    start_job();
    receive_done();
    assert_false(advance_to(START_MS + 5000));
    assert_actions("finish;");
    assert_int_equal(fixture.session.status, 0);
}

static void input_waits_until_rank_0_has_taken_some(void **state)
{
    static const char chunk[STEP_CHUNK];
    fixture.job.has_input = true;
    start_job();
    for (size_t sent = 0; sent < SESSION_INPUT_WINDOW; sent += sizeof chunk) {
        assert_true(session_wants_input(&fixture.session));
        session_on_input(&fixture.session, chunk, sizeof chunk);
        assert_actions("input %zu;", sizeof chunk);
    }
    assert_false(session_wants_input(&fixture.session));
    receive(STEP_MESSAGE(INPUT_TAKEN, input_taken, 1));
    assert_true(session_wants_input(&fixture.session));

    session_on_input(&fixture.session, chunk, 0);
    assert_actions("input 0;");
    assert_false(session_wants_input(&fixture.session));
}

static void output_credit_returns_in_batches_once_it_is_written(void **state)
{
    const size_t batch = SESSION_OUTPUT_WINDOW / 4;
    start_job();
    receive_output(false, batch - 1);
    receive_output(false, 2);
    assert_actions("print %zu;print 2;", batch - 1);
    session_on_output_written(&fixture.session, batch - 1);
    assert_no_action();
    session_on_output_written(&fixture.session, 2);
    assert_actions("credit %zu;", batch + 1);
    session_on_output_written(&fixture.session, 1);
    assert_no_action();
}

static void a_reader_that_leaves_ends_the_job_quietly(void **state)
{
    start_job();
    receive_output(true, 1);
    assert_false(fixture.session.watches_reader);
    receive_output(false, 1);
    assert_true(fixture.session.watches_reader);
    assert_actions("print 1;print 1;");

    session_on_output_error(&fixture.session, EPIPE);
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    receive_output(false, 1);
    assert_false(fixture.session.watches_reader);
    receive_done();
    assert_actions("print 1;finish;");
    assert_int_equal(fixture.session.status, 128 + SIGPIPE);
}

static void a_full_disk_is_our_own_failure(void **state)
{
    start_job();
    session_on_output_error(&fixture.session, ENOSPC);
    assert_actions("end by %d in %d;", SIGTERM, GRACE_MS);
    receive_done();
    assert_actions("finish: can't write the ranks' output: No space left on device;");
    assert_int_equal(fixture.session.status, EXIT_OWN_FAILURE);
}

static void held_ranks_go_when_every_node_is_ready(void **state)
{
    fixture.job.starts_held = true;
    fixture.job.has_input = true;
    start_job();
    receive_node_ready(1, "", "");
    assert_no_action();
    assert_false(session_wants_input(&fixture.session));
    receive_node_ready(0, "", "");
    assert_actions("go;");
    assert_true(session_wants_input(&fixture.session));
    assert_string_equal(resource_report(), "");
}

static void held_ranks_never_go_once_the_job_is_ending(void **state)
{
    fixture.job.starts_held = true;
    start_job();
    receive_node_ready(0, "", "");
    session_on_signal(&fixture.session, SIGINT);
    receive_node_ready(1, "", "");
    assert_actions("end by %d in %d;", SIGINT, GRACE_MS);
}

static void a_dry_run_lists_the_ranks_and_starts_none(void **state)
{
    fixture.plan.dry_run = true;
    fixture.job.starts_held = true;
    fixture.job.lists_resources = true;
    start_job();
    receive_node_ready(1, "4-7", "1");
    receive_node_ready(0, "0-3", "");
    receive_done();
    assert_actions("end by %d in 0;finish;", SIGTERM);
    assert_int_equal(fixture.session.status, 0);
    assert_string_equal(resource_report(), "# RANK  HOST  CPUS  NUMA  GPUS  NIC   HCA\n"
                                           "# 0     n1    0-3   none  none  none  none\n"
                                           "# 1     n2    4-7   none  1     none  none\n");
}

static void a_silent_node_is_reported_but_ends_nothing(void **state)
{
    Step__Silence notice = STEP__SILENCE__INIT;
    notice.host = "n2";
    fixture.job.idle_timeout_ms = 120000;
    start_job();
    receive(STEP_MESSAGE(SILENCE, silence, &notice));
    assert_actions("n2 has been silent for 10 s; the job ends if that lasts 120 s;");
    assert_int_equal(fixture.session.silent_nodes, 1);
    notice.is_over = true;
    receive(STEP_MESSAGE(SILENCE, silence, &notice));
    assert_actions("n2 answers again;");
    assert_int_equal(fixture.session.silent_nodes, 0);
}

#define SESSION_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SESSION_TEST(a_job_that_succeeds_ends_with_0_and_no_message),
        SESSION_TEST(the_first_failure_decides_the_status_and_ends_the_job),
        SESSION_TEST(a_lost_node_shortens_the_grace),
        SESSION_TEST(a_lost_root_ends_the_session_at_once),
        SESSION_TEST(a_lost_root_does_not_hide_an_earlier_failure),
        SESSION_TEST(some_signals_are_only_passed_on),
        SESSION_TEST(a_death_by_the_users_signal_is_not_reported),
        SESSION_TEST(ranks_that_handle_the_signal_may_still_succeed),
        SESSION_TEST(a_second_ctrl_c_kills_at_once),
        SESSION_TEST(a_second_sigterm_keeps_the_grace_and_the_deadline),
        SESSION_TEST(a_signal_frees_us_from_a_stuck_reader_and_keeps_the_status),
        SESSION_TEST(an_interactive_rank_gets_resizes_and_dies_quietly_of_ctrl_c),
        SESSION_TEST(the_time_limit_ends_the_job_with_124),
        SESSION_TEST(the_time_limit_does_not_cover_a_slow_reader),
        SESSION_TEST(input_waits_until_rank_0_has_taken_some),
        SESSION_TEST(output_credit_returns_in_batches_once_it_is_written),
        SESSION_TEST(a_reader_that_leaves_ends_the_job_quietly),
        SESSION_TEST(a_full_disk_is_our_own_failure),
        SESSION_TEST(held_ranks_go_when_every_node_is_ready),
        SESSION_TEST(held_ranks_never_go_once_the_job_is_ending),
        SESSION_TEST(a_dry_run_lists_the_ranks_and_starts_none),
        SESSION_TEST(a_silent_node_is_reported_but_ends_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
