#include "daemon/core/worker.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "proto/util/program.h"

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
        pthread_mutex_unlock(&worker->lock);

        task->work(task->arg);

        pthread_mutex_lock(&worker->lock);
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

/* Returns 0 or an errno. */
static int start_thread(struct worker *worker)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    STAILQ_INIT(&worker->waiting);
    STAILQ_INIT(&worker->finished);
    worker->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wakeup_fd < 0)
        return errno;

    /* Signals are for the loop's thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, NULL, run_tasks, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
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

    /* At a user's limit of processes or descriptors, blocking is better than failing. */
    int cause = worker->wakeup ? 0 : start_thread(worker);
    if (cause) {
        log_limited(LOG_WARNING, "can't start a thread: %s", strerror(cause));
        check_oom_status(event_base_once(node.base, -1, EV_TIMEOUT, run_task_on_loop, task, NULL));
        return;
    }
    pthread_mutex_lock(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->waiting, task, queue);
    pthread_cond_signal(&worker->has_task);
    pthread_mutex_unlock(&worker->lock);
}
