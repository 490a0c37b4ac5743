/* Runs calls that may block, such as MUNGE, DNS and fsync, on a thread, so that the loop goes on.
 *
 * A worker does its tasks one at a time, in the order in which they came. Each kind of call has its
 * own worker, so that a stopped munged doesn't hold up the disk. The daemon exits without waiting
 * for its workers. Only the loop's thread calls these functions. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Define one statically with WORKER_INIT. Its thread starts with the first task. */
struct worker {
    pthread_mutex_t lock;
    pthread_cond_t has_task;
    STAILQ_HEAD(, worker_task) waiting;
    STAILQ_HEAD(, worker_task) finished;
    bool is_running;      /* the first of the waiting tasks */
    struct event *wakeup; /* NULL until the thread runs */
    int wakeup_fd;
};

#define WORKER_INIT                                                                                \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_task = PTHREAD_COND_INITIALIZER                    \
    }

/* Calls `work` on the worker's thread, and then `done` on the loop, never before this returns.
 * `work` may touch only what `arg` holds, and that must live until `done`. */
void worker_submit(struct worker *worker, void (*work)(void *arg), void (*done)(void *arg),
                   void *arg);
/* Withdraws the task that has this `arg` and returns true, if it has not yet started. Otherwise
 * `done` is still to come, so an owner that goes away marks `arg`, for `done` to free. */
bool worker_cancel(struct worker *worker, const void *arg);

/* A query is for a caller that needs an answer before it returns, such as whether munged works. It
 * makes one call at a time on a worker of its own, and keeps the last answer, so that the caller
 * can go on when the call hangs. Define one statically with WORKER_QUERY_INIT. */
struct worker_query {
    struct worker worker;
    void (*call)(void *data); /* finds the question in `data`, and adds the answer */
    size_t size;              /* of the data */
    void *pending;            /* the data of the call that runs, or NULL */
    void *answer;             /* the data of the last call that ended, or NULL */
    int64_t started_ms;
};

#define WORKER_QUERY_INIT(function, type)                                                          \
    {                                                                                              \
        .worker = WORKER_INIT, .call = (function), .size = sizeof(type)                            \
    }

/* How long a call may hold up the loop, counted from its start however many callers ask. */
enum {
    WORKER_QUERY_TIMEOUT_MS = 2000, /* while there is no earlier answer */
    WORKER_QUERY_REFRESH_MS = 200,
};

/* In all of these, `question` is copied as the call's data, and NULL means zeroes. The answer
 * belongs to the query, and is valid until the next question or the loop's next turn. */

/* Starts a call unless one runs. */
void worker_query_start(struct worker_query *query, const void *question);
/* The same, and waits for the call as the constants above allow. Returns the latest
 * answer, which may be to an earlier question, or NULL if there has been none. */
const void *worker_query_latest(struct worker_query *query, const void *question);
/* Returns the answer to this very question. Returns NULL if its call, or one that ran already,
 * takes longer than the timeout. */
const void *worker_query_fresh(struct worker_query *query, const void *question,
                               int64_t timeout_ms);
/* Returns whether a call has been running for WORKER_QUERY_TIMEOUT_MS. */
bool worker_query_is_overdue(const struct worker_query *query);
