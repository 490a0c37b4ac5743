/* The output relay: credit from the parent, credit to the children, and the end of pipes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>

#include "daemon/step/stdio/output_relay.h"
#include "tests/unit/step_testing.h"

static uint8_t chunk[STEP_CHUNK];

static void send_output(struct channel *child, uint32_t rank, size_t size)
{
    Step__Output output = STEP__OUTPUT__INIT;
    output.rank = rank;
    output.data = BYTES(chunk, size);
    send_message(child, STEP_MESSAGE(OUTPUT, output, &output));
}

static void send_credit(struct fixture *f, uint32_t bytes)
{
    send_message(&f->parent, STEP_MESSAGE(CREDIT, credit, bytes));
}

/* Returns the writing end of a new pipe for rank 0. */
static int add_pipe(struct fixture *f, int file)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    output_relay_add_pipe(f->job->output, ends[0], 0, false, file);
    return ends[1];
}

static void output_past_the_window_waits_for_credit_and_keeps_its_order(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    f->shape.window = 100;
    create_running_job(f);
    send_output(&f->children[0], 1, 200);
    send_output(&f->children[1], 2, 200);
    send_output(&f->children[0], 1, 50);
    assert_int_equal(EXPECT(f, &f->parent, OUTPUT)->output->rank, 1);
    send_credit(f, 100);
    expect_nothing(f, &f->parent);

    /* Credit for more than was sent gives no more than the window. */
    send_credit(f, 100000);
    assert_int_equal(EXPECT(f, &f->parent, OUTPUT)->output->rank, 2);
    expect_nothing(f, &f->parent);
    send_credit(f, 200);
    assert_int_equal(EXPECT(f, &f->parent, OUTPUT)->output->data.len, 50);
}

static void a_child_is_credited_only_for_what_has_gone_up(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    f->shape.window = 1;
    create_running_job(f);
    uint32_t half_window = f->overlay.child_window / 2;
    uint32_t chunks = half_window / STEP_CHUNK;
    for (uint32_t i = 0; i < chunks; i++)
        send_output(&f->children[0], 1, STEP_CHUNK);
    for (uint32_t i = 1; i < chunks; i++) {
        EXPECT(f, &f->parent, OUTPUT);
        expect_nothing(f, &f->children[0]);
        send_credit(f, 2 * STEP_CHUNK);
    }
    EXPECT(f, &f->parent, OUTPUT);
    assert_in_range(EXPECT(f, &f->children[0], CREDIT)->credit, half_window, half_window + 1024);
}

static void a_failure_overtakes_output_that_waits(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    f->shape.window = 1;
    create_running_job(f);
    send_output(&f->children[0], 1, 10);
    send_output(&f->children[0], 1, 10);
    send_failure(&f->children[0], STEP__FAULT__FAULT_DEATH, "death");
    EXPECT(f, &f->parent, OUTPUT);
    expect_failure(f, "death");
}

static void without_credit_a_rank_is_blocked_and_loses_nothing(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 1);
    f->shape.window = 1;
    create_running_job(f);
    int writer = add_pipe(f, -1);
    size_t written = 0;
    ssize_t size;
    while ((size = write(writer, chunk, sizeof chunk)) > 0) {
        written += (size_t)size;
        assert_in_range(written, 0, 8 * STEP_CHUNK);
        turn_loop();
    }
    assert_true(output_relay_is_throttled(f->job->output));
    close(writer);

    size_t received = 0;
    while (received < written) {
        received += EXPECT(f, &f->parent, OUTPUT)->output->data.len;
        send_credit(f, 2 * STEP_CHUNK);
    }
    assert_int_equal(received, written);
    assert_true(output_relay_is_empty(f->job->output));
}

static void done_comes_after_the_last_output_even_if_a_pipe_stays_open(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 1);
    f->shape.window = 1;
    create_running_job(f);
    int writer = add_pipe(f, -1);
    assert_int_equal(write(writer, "first", 5), 5);
    assert_bytes_equal(EXPECT(f, &f->parent, OUTPUT)->output->data, "first");
    assert_int_equal(write(writer, "last", 4), 4);
    f->job->running = 0;
    driver_advance(f->job);
    expect_nothing(f, &f->parent);

    send_credit(f, 100);
    assert_bytes_equal(EXPECT(f, &f->parent, OUTPUT)->output->data, "last");
    EXPECT(f, &f->parent, DONE);
    close(writer);
}

static void a_full_output_file_fails_the_job(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 1);
    create_running_job(f);
    int writer = add_pipe(f, open("/dev/full", O_WRONLY));
    assert_int_equal(write(writer, "text", 4), 4);
    expect_failure(f, "can't write the output of rank 0: No space left on device");
    close(writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP_TEST(output_past_the_window_waits_for_credit_and_keeps_its_order),
        STEP_TEST(a_child_is_credited_only_for_what_has_gone_up),
        STEP_TEST(a_failure_overtakes_output_that_waits),
        STEP_TEST(without_credit_a_rank_is_blocked_and_loses_nothing),
        STEP_TEST(done_comes_after_the_last_output_even_if_a_pipe_stays_open),
        STEP_TEST(a_full_output_file_fails_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
