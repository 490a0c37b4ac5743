/* Each wrapper has its libuv handle as its first member, so the close callback frees both. */
#include "daemon/step/base/loop.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "proto/util/program.h"

struct loop_watch {
    uv_poll_t handle;
    int events;
    void (*on_ready)(void *arg, int events);
    void *arg;
};

struct loop_timer {
    uv_timer_t handle;
    void (*on_expired)(void *arg);
    void *arg;
};

struct posted_work {
    STAILQ_ENTRY(posted_work) next;
    void (*work)(void *arg);
    void *arg;
};

static struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, posted_work) queue;
    uv_async_t wakeup;
} posts = {.lock = PTHREAD_MUTEX_INITIALIZER, .queue = STAILQ_HEAD_INITIALIZER(posts.queue)};

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void on_poll(uv_poll_t *handle, int status, int events)
{
    struct loop_watch *watch = (struct loop_watch *)handle;
    if (status < 0) {
        /* libuv has stopped the handle, but there may be more to read before the error. */
        events = watch->events;
        uv_poll_start(handle, events, on_poll);
    }
    watch->on_ready(watch->arg, events);
}

struct loop_watch *loop_watch_create(int fd, void (*on_ready)(void *arg, int events), void *arg)
{
    struct loop_watch *watch = xcalloc(1, sizeof *watch);
    *watch = (struct loop_watch){.on_ready = on_ready, .arg = arg};
    check_oom_status(uv_poll_init(uv_default_loop(), &watch->handle, fd) < 0 ? -1 : 0);
    return watch;
}

void loop_watch_set(struct loop_watch *watch, int events)
{
    if (events != watch->events)
        uv_poll_start(&watch->handle, events, on_poll);
    watch->events = events;
}

void loop_watch_destroy(struct loop_watch *watch)
{
    if (watch)
        uv_close((uv_handle_t *)&watch->handle, free_handle);
}

static void on_timer(uv_timer_t *handle)
{
    struct loop_timer *timer = (struct loop_timer *)handle;
    timer->on_expired(timer->arg);
}

struct loop_timer *loop_timer_create(void (*on_expired)(void *arg), void *arg)
{
    struct loop_timer *timer = xcalloc(1, sizeof *timer);
    *timer = (struct loop_timer){.on_expired = on_expired, .arg = arg};
    uv_timer_init(uv_default_loop(), &timer->handle);
    return timer;
}

void loop_timer_start(struct loop_timer *timer, uint64_t after_ms)
{
    /* libuv's clock stands still during a callback, and starting ranks can take seconds. */
    uv_update_time(uv_default_loop());
    uv_timer_start(&timer->handle, on_timer, after_ms, 0);
}

void loop_timer_stop(struct loop_timer *timer)
{
    uv_timer_stop(&timer->handle);
}

void loop_timer_destroy(struct loop_timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, free_handle);
}

static void on_wakeup(uv_async_t *wakeup)
{
    loop_run_posted();
}

void loop_enable_posts(void)
{
    uv_async_init(uv_default_loop(), &posts.wakeup, on_wakeup);
}

void loop_post(void (*work)(void *arg), void *arg)
{
    struct posted_work *posted = xcalloc(1, sizeof *posted);
    *posted = (struct posted_work){.work = work, .arg = arg};
    pthread_mutex_lock(&posts.lock);
    STAILQ_INSERT_TAIL(&posts.queue, posted, next);
    pthread_mutex_unlock(&posts.lock);
    uv_async_send(&posts.wakeup);
}

static struct posted_work *dequeue_posted(void)
{
    pthread_mutex_lock(&posts.lock);
    struct posted_work *posted = STAILQ_FIRST(&posts.queue);
    if (posted)
        STAILQ_REMOVE_HEAD(&posts.queue, next);
    pthread_mutex_unlock(&posts.lock);
    return posted;
}

void loop_run_posted(void)
{
    struct posted_work *posted;
    while ((posted = dequeue_posted())) {
        posted->work(posted->arg);
        free(posted);
    }
}
