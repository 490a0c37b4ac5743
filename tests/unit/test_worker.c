/* Workers and queries. A task "hangs" by waiting for a semaphore that the test posts. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>

#include "daemon/core/node.h"
#include "daemon/core/worker.h"

enum {
    LONG_ENOUGH_MS = 60000
};

static sem_t has_started;
static sem_t may_go_on;
static int done_count;

struct task {
    bool hangs;
    bool has_run;
    pthread_t work_thread;
    pthread_t done_thread;
    int done_as; /* 1 for the first to be done; 0 until it is */
};

static void run_task(void *arg)
{
    struct task *task = arg;
    task->has_run = true;
    task->work_thread = pthread_self();
    if (task->hangs) {
        sem_post(&has_started);
        sem_wait(&may_go_on);
    }
}

static void on_task_done(void *arg)
{
    struct task *task = arg;
    task->done_thread = pthread_self();
    task->done_as = ++done_count;
}

static void run_loop_until_done(const struct task *task)
{
    while (!task->done_as)
        event_base_loop(node.base, EVLOOP_ONCE);
}

static void tasks_run_in_order_off_the_loop(void **state)
{
    static struct worker worker = WORKER_INIT;
    struct task tasks[3] = {0};
    done_count = 0;
    for (int i = 0; i < 3; i++)
        worker_submit(&worker, run_task, on_task_done, &tasks[i]);
    assert_int_equal(done_count, 0);
    run_loop_until_done(&tasks[2]);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(tasks[i].done_as, i + 1);
        assert_false(pthread_equal(tasks[i].work_thread, pthread_self()));
        assert_true(pthread_equal(tasks[i].done_thread, pthread_self()));
    }
}

static void a_hung_worker_holds_up_no_other(void **state)
{
    static struct worker hung = WORKER_INIT;
    static struct worker other = WORKER_INIT;
    struct task slow = {.hangs = true};
    struct task quick = {0};
    worker_submit(&hung, run_task, on_task_done, &slow);
    sem_wait(&has_started);
    worker_submit(&other, run_task, on_task_done, &quick);
    run_loop_until_done(&quick);
    assert_int_equal(slow.done_as, 0);
    sem_post(&may_go_on);
    run_loop_until_done(&slow);
}

static void only_a_waiting_task_can_be_cancelled(void **state)
{
    static struct worker worker = WORKER_INIT;
    struct task running = {.hangs = true};
    struct task cancelled = {0};
    struct task later = {0};
    assert_false(worker_cancel(&worker, &running));
    worker_submit(&worker, run_task, on_task_done, &running);
    worker_submit(&worker, run_task, on_task_done, &cancelled);
    sem_wait(&has_started);
    assert_false(worker_cancel(&worker, &running));
    assert_true(worker_cancel(&worker, &cancelled));
    worker_submit(&worker, run_task, on_task_done, &later);
    sem_post(&may_go_on);
    run_loop_until_done(&later);
    assert_int_not_equal(running.done_as, 0);
    assert_false(cancelled.has_run);
    assert_int_equal(cancelled.done_as, 0);
}

struct doubling {
    bool hangs;
    int number;
};

static void run_doubling(void *arg)
{
    struct doubling *doubling = arg;
    if (doubling->hangs)
        sem_wait(&may_go_on);
    doubling->number *= 2;
}

static void a_hung_query_gives_its_last_answer(void **state)
{
    static struct worker_query query = WORKER_QUERY_INIT(run_doubling, struct doubling);
    const struct doubling *answer =
        worker_query_fresh(&query, &(struct doubling){.number = 1}, LONG_ENOUGH_MS);
    assert_int_equal(answer->number, 2);

    answer = worker_query_latest(&query, &(struct doubling){.hangs = true, .number = 2});
    assert_int_equal(answer->number, 2);
    assert_null(worker_query_fresh(&query, &(struct doubling){.number = 3}, 0));

    sem_post(&may_go_on);
    answer = worker_query_fresh(&query, &(struct doubling){.number = 4}, LONG_ENOUGH_MS);
    assert_int_equal(answer->number, 8);
    assert_false(worker_query_is_overdue(&query));
}

static void a_first_call_that_hangs_gives_no_answer(void **state)
{
    static struct worker_query query = WORKER_QUERY_INIT(run_doubling, struct doubling);
    assert_null(worker_query_latest(&query, &(struct doubling){.hangs = true, .number = 1}));
    assert_true(worker_query_is_overdue(&query));

    /* The loop collects the answer when it comes. */
    sem_post(&may_go_on);
    while (worker_query_is_overdue(&query))
        event_base_loop(node.base, EVLOOP_ONCE);
    assert_non_null(worker_query_latest(&query, NULL));
}

int main(void)
{
    node_init(DAEMON_HOME, 0);
    sem_init(&has_started, 0, 0);
    sem_init(&may_go_on, 0, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_run_in_order_off_the_loop),
        cmocka_unit_test(a_hung_worker_holds_up_no_other),
        cmocka_unit_test(only_a_waiting_task_can_be_cancelled),
        cmocka_unit_test(a_hung_query_gives_its_last_answer),
        cmocka_unit_test(a_first_call_that_hangs_gives_no_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
