/* The thread moves each task from one queue to the other, and wakes the loop through an eventfd. */
#include "daemon/core/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    /* The default is the user's `ulimit -s`, which may be too small or take all of `ulimit -v`. */
    STACK_BYTES = 1024 * 1024,
    RESERVED_DESCRIPTORS = 4096,
};

struct worker_task {
    void (*work)(void *arg);
    void (*done)(void *arg);
    void *arg;
    STAILQ_ENTRY(worker_task) queue;
};

static void *run_tasks(void *arg)
{
    struct worker *worker = arg;
    pthread_mutex_lock(&worker->lock);
    for (;;) {
        while (STAILQ_EMPTY(&worker->waiting))
            pthread_cond_wait(&worker->has_task, &worker->lock);
        /* It stays in the queue while it runs, where a leak checker can see it at exit. */
        struct worker_task *task = STAILQ_FIRST(&worker->waiting);
        worker->is_running = true;
        pthread_mutex_unlock(&worker->lock);

        task->work(task->arg);

        pthread_mutex_lock(&worker->lock);
        worker->is_running = false;
        STAILQ_REMOVE_HEAD(&worker->waiting, queue);
        STAILQ_INSERT_TAIL(&worker->finished, task, queue);
        eventfd_write(worker->wakeup_fd, 1);
    }
    return NULL;
}

static void finish_tasks(evutil_socket_t fd, short what, void *arg)
{
    struct worker *worker = arg;
    eventfd_t count;
    eventfd_read(fd, &count);
    for (;;) {
        pthread_mutex_lock(&worker->lock);
        struct worker_task *task = STAILQ_FIRST(&worker->finished);
        if (task)
            STAILQ_REMOVE_HEAD(&worker->finished, queue);
        pthread_mutex_unlock(&worker->lock);
        if (!task)
            return;
        task->done(task->arg);
        free(task);
    }
}

/* Once a process has threads, the kernel stalls it for milliseconds each time that its table of
 * descriptors doubles. So the table is made large beforehand. */
static void reserve_descriptors(int any_fd)
{
    struct rlimit limit;
    int count = RESERVED_DESCRIPTORS;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < RESERVED_DESCRIPTORS)
        count = (int)limit.rlim_cur;
    int highest = fcntl(any_fd, F_DUPFD_CLOEXEC, count - 1);
    if (highest >= 0)
        close(highest);
}

/* Returns 0 or an errno. */
static int start_thread(struct worker *worker)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;

    STAILQ_INIT(&worker->waiting);
    STAILQ_INIT(&worker->finished);
    worker->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wakeup_fd < 0)
        return errno;
    reserve_descriptors(worker->wakeup_fd);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    /* Signals are for the loop's thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, &attributes, run_tasks, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (cause) {
        close(worker->wakeup_fd);
        return cause;
    }
    pthread_detach(thread);
    worker->wakeup = check_oom(
        event_new(node.base, worker->wakeup_fd, EV_READ | EV_PERSIST, finish_tasks, worker));
    event_add(worker->wakeup, NULL);
    return 0;
}

/* A thread can't start at a user's limit of processes or descriptors. The callers then block, which
 * is better than failing. */
static int ensure_thread(struct worker *worker)
{
    if (worker->wakeup)
        return 0;
    int cause = start_thread(worker);
    if (!cause)
        return 0;
    log_limited(LOG_WARNING, "can't start a thread: %s", strerror(cause));
    return -1;
}

static void run_task_on_loop(evutil_socket_t unused, short what, void *arg)
{
    struct worker_task *task = arg;
    task->work(task->arg);
    task->done(task->arg);
    free(task);
}

void worker_submit(struct worker *worker, void (*work)(void *arg), void (*done)(void *arg),
                   void *arg)
{
    struct worker_task *task = xcalloc(1, sizeof *task);
    *task = (struct worker_task){.work = work, .done = done, .arg = arg};

    if (ensure_thread(worker) < 0) {
        check_oom_status(event_base_once(node.base, -1, EV_TIMEOUT, run_task_on_loop, task, NULL));
        return;
    }
    pthread_mutex_lock(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->waiting, task, queue);
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->has_task);
}

bool worker_cancel(struct worker *worker, const void *arg)
{
    pthread_mutex_lock(&worker->lock);
    struct worker_task *task = STAILQ_FIRST(&worker->waiting);
    if (task && worker->is_running)
        task = STAILQ_NEXT(task, queue);
    while (task && task->arg != arg)
        task = STAILQ_NEXT(task, queue);
    if (task)
        STAILQ_REMOVE(&worker->waiting, task, worker_task, queue);
    pthread_mutex_unlock(&worker->lock);
    if (!task)
        return false;
    free(task);
    return true;
}

static void run_query(void *arg)
{
    struct worker_query *query = arg;
    query->call(query->pending);
}

static void store_answer(void *arg)
{
    struct worker_query *query = arg;
    if (query->answer)
        explicit_bzero(query->answer, query->size); /* it may hold a key */
    free(query->answer);
    query->answer = query->pending;
    query->pending = NULL;
}

void worker_query_start(struct worker_query *query, const void *question)
{
    if (query->pending)
        return;
    query->pending = xcalloc(1, query->size);
    if (question)
        memcpy(query->pending, question, query->size);
    query->started_ms = io_now_ms();
    if (ensure_thread(&query->worker) < 0) {
        run_query(query);
        store_answer(query);
        return;
    }
    worker_submit(&query->worker, run_query, store_answer, query);
}

/* Blocks until no call runs, or until it has run for the timeout. Returns whether none runs. */
static bool await_query(struct worker_query *query, int64_t timeout_ms)
{
    while (query->pending) {
        int64_t left_ms = query->started_ms + timeout_ms - io_now_ms();
        struct pollfd wakeup = {.fd = query->worker.wakeup_fd, .events = POLLIN};
        if (poll(&wakeup, 1, left_ms > 0 ? (int)left_ms : 0) > 0)
            finish_tasks(wakeup.fd, EV_READ, &query->worker);
        else if (left_ms <= 0)
            return false;
    }
    return true;
}

const void *worker_query_latest(struct worker_query *query, const void *question)
{
    worker_query_start(query, question);
    await_query(query, query->answer ? WORKER_QUERY_REFRESH_MS : WORKER_QUERY_TIMEOUT_MS);
    return query->answer;
}

const void *worker_query_fresh(struct worker_query *query, const void *question, int64_t timeout_ms)
{
    if (!await_query(query, timeout_ms))
        return NULL;
    worker_query_start(query, question);
    if (!await_query(query, timeout_ms))
        return NULL;
    return query->answer;
}

bool worker_query_is_overdue(const struct worker_query *query)
{
    return query->pending && io_now_ms() - query->started_ms >= WORKER_QUERY_TIMEOUT_MS;
}
