/* How a step builds its part of the tree, keeps it between launches, and loses peers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/step_testing.h"

static void overlay_ready_goes_up_once_every_child_has_answered(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    assert_int_equal(send_overlay(f), 2);
    for (uint32_t i = 0; i < 2; i++) {
        const Step__Overlay *part = EXPECT(f, &f->children[i], OVERLAY)->overlay;
        assert_int_equal(part->first, i + 1);
        assert_int_equal(part->n_tree_nodes, 1);
        assert_string_equal(part->tree_nodes[0]->host, f->hosts[i + 1]);
    }
    send_overlay_ready(&f->children[1], 4321);
    send_overlay_ready(&f->children[1], 0);
    expect_nothing(f, &f->parent);
    send_overlay_ready(&f->children[0], 0);
    assert_int_equal(EXPECT(f, &f->parent, OVERLAY_READY)->overlay_ready->port, 4321);
}

static void a_lost_child_is_named_and_dialled_again_next_time(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    build_overlay(f);
    hang_up(&f->children[1]);
    const Step__Failure *failure =
        expect_failure(f, "lost n2: its rankenvd or rankenv-step has gone");
    assert_true(failure->lost);
    assert_int_equal(failure->tree_node, 2);
    assert_int_equal(f->children_lost, 1);

    overlay_finish(&f->overlay);
    EXPECT(f, &f->children[0], FINISH);
    assert_int_equal(send_overlay(f), 1);
    EXPECT(f, &f->children[0], OVERLAY);
    EXPECT(f, &f->children[1], OVERLAY);
}

static void a_daemons_refusal_is_passed_on_as_the_cause(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    send_overlay(f);
    send_message(&f->children[0], STEP_MESSAGE(REFUSED, refused, "no route"));
    expect_failure(f, "lost n1: no route");
    expect_nothing(f, &f->parent);
}

static void the_root_reuses_an_unchanged_overlay_for_the_next_cli(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    build_overlay(f);
    hang_up(&f->parent);
    EXPECT(f, &f->children[0], FINISH);

    connect_parent(f);
    assert_int_equal(send_overlay(f), 0);
    EXPECT(f, &f->parent, OVERLAY_READY);
    expect_nothing(f, &f->children[0]);
}

static void only_a_child_with_a_new_daemon_is_dialled_again(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    build_overlay(f);
    overlay_finish(&f->overlay);
    EXPECT(f, &f->children[0], FINISH);

    f->nodes[2].contact = "n2, restarted";
    assert_int_equal(send_overlay(f), 1);
    EXPECT(f, &f->children[0], OVERLAY);
    EXPECT(f, &f->children[1], OVERLAY);
    expect_nothing(f, &f->parent);
}

static void a_child_that_reserves_the_port_is_asked_every_time(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    f->shape.wants_port = true;
    f->shape.port_tree_node = 1;
    build_overlay(f);
    overlay_finish(&f->overlay);
    EXPECT(f, &f->children[0], FINISH);

    assert_int_equal(send_overlay(f), 0);
    EXPECT(f, &f->children[0], OVERLAY);
    expect_nothing(f, &f->parent);
}

static void a_loss_between_launches_takes_the_tree_apart(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 1, 4);
    build_overlay(f);
    overlay_finish(&f->overlay);
    EXPECT(f, &f->children[1], FINISH);

    hang_up(&f->children[0]);
    expect_closed(f, &f->children[1]);
    expect_closed(f, &f->parent);
    assert_int_equal(f->parents_lost, 1);
    assert_int_equal(f->children_lost, 0);
}

static void a_bad_or_second_overlay_is_refused(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 1);
    f->shape.fanout = 0;
    send_overlay(f);
    expect_failure(f,
                   "a launch came with an impossible fan-out; are all nodes running one version?");

    f->shape.fanout = 1;
    build_overlay(f);
    send_overlay(f);
    expect_failure(f, "a step was asked for a second launch during its first");
}

static void tick_heartbeat(struct fixture *f, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        heartbeat_tick(&f->overlay, "");
}

static void a_silent_child_is_first_overdue_and_then_lost(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 2);
    build_overlay(f);
    unsigned ticks_in_time = STEP_OVERDUE_MS / f->overlay.tick_ms;
    tick_heartbeat(f, ticks_in_time);
    expect_nothing(f, &f->parent);
    tick_heartbeat(f, 1);
    assert_false(EXPECT(f, &f->parent, SILENCE)->silence->is_over);

    Step__Heartbeat heartbeat = STEP__HEARTBEAT__INIT;
    send_message(&f->children[0], STEP_MESSAGE(HEARTBEAT, heartbeat, &heartbeat));
    assert_true(EXPECT(f, &f->parent, SILENCE)->silence->is_over);

    tick_heartbeat(f, IDLE_TIMEOUT_MS / f->overlay.tick_ms);
    assert_string_equal(EXPECT(f, &f->parent, SILENCE)->silence->host, "n1");
    expect_nothing(f, &f->parent);
    tick_heartbeat(f, 1);
    expect_failure(f, "lost n1: no answer for 12 s; if it is only slow, raise --node-timeout");
}

static void a_silent_parent_is_given_up(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 1, 2);
    build_overlay(f);
    tick_heartbeat(f, IDLE_TIMEOUT_MS / f->overlay.tick_ms);
    assert_int_equal(f->parents_lost, 0);
    tick_heartbeat(f, 1);
    assert_int_equal(f->parents_lost, 1);
}

static void a_heartbeat_names_the_nodes_that_are_late(void **state)
{
    struct fixture *f = *state;
    describe_launch(f, 0, 3);
    send_overlay(f);
    send_overlay_ready(&f->children[0], 0);
    tick_heartbeat(f, 1);
    const Step__Heartbeat *heartbeat = EXPECT(f, &f->parent, HEARTBEAT)->heartbeat;
    assert_int_equal(heartbeat->n_awaited, 1);
    assert_int_equal(heartbeat->awaited[0], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP_TEST(overlay_ready_goes_up_once_every_child_has_answered),
        STEP_TEST(a_lost_child_is_named_and_dialled_again_next_time),
        STEP_TEST(a_daemons_refusal_is_passed_on_as_the_cause),
        STEP_TEST(the_root_reuses_an_unchanged_overlay_for_the_next_cli),
        STEP_TEST(only_a_child_with_a_new_daemon_is_dialled_again),
        STEP_TEST(a_child_that_reserves_the_port_is_asked_every_time),
        STEP_TEST(a_loss_between_launches_takes_the_tree_apart),
        STEP_TEST(a_bad_or_second_overlay_is_refused),
        STEP_TEST(a_silent_child_is_first_overdue_and_then_lost),
        STEP_TEST(a_silent_parent_is_given_up),
        STEP_TEST(a_heartbeat_names_the_nodes_that_are_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
