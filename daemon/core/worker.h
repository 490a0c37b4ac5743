/* Runs calls that may block, such as MUNGE, DNS and fsync, on a thread, so that the loop goes on.
 *
 * A worker does its tasks one at a time, in the order in which they came. Each kind of call has its
 * own worker, so that a stopped munged doesn't hold up the disk. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

/* Define one statically with WORKER_INIT. Its thread starts with the first task. */
struct worker {
    pthread_mutex_t lock;
    pthread_cond_t has_task;
    STAILQ_HEAD(, worker_task) waiting;
    STAILQ_HEAD(, worker_task) finished;
    struct event *wakeup; /* NULL until the thread runs */
    int wakeup_fd;
};

#define WORKER_INIT                                                                                \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_task = PTHREAD_COND_INITIALIZER                    \
    }

/* Calls `work` on the worker's thread, and then `done` on the loop, never before this returns.
 * `work` may touch only what `arg` holds, and that must live until `done`. A task can't be
 * cancelled: an owner that goes away meanwhile marks `arg`, for `done` to free. */
void worker_submit(struct worker *worker, void (*work)(void *arg), void (*done)(void *arg),
                   void *arg);
