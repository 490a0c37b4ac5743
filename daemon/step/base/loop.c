#include "daemon/step/base/loop.h"

#include <stdlib.h>

#include "proto/util/program.h"

struct watch {
    uv_poll_t handle;
    int events;
    void (*ready)(void *arg, int events);
    void *arg;
};

struct alarm {
    uv_timer_t handle;
    void (*rang)(void *arg);
    void *arg;
};

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void on_ready(uv_poll_t *handle, int status, int events)
{
    struct watch *watch = (struct watch *)handle;
    if (status < 0) {
        /* libuv has stopped the handle, but there may be more to read before the error. */
        events = watch->events;
        uv_poll_start(handle, events, on_ready);
    }
    watch->ready(watch->arg, events);
}

struct watch *watch_create(int fd, void (*ready)(void *arg, int events), void *arg)
{
    struct watch *watch = xcalloc(1, sizeof *watch);
    *watch = (struct watch){.ready = ready, .arg = arg};
    check_oom_status(uv_poll_init(uv_default_loop(), &watch->handle, fd) < 0 ? -1 : 0);
    return watch;
}

void watch_for(struct watch *watch, int events)
{
    if (events != watch->events)
        uv_poll_start(&watch->handle, events, on_ready);
    watch->events = events;
}

void watch_destroy(struct watch *watch)
{
    if (watch)
        uv_close((uv_handle_t *)&watch->handle, free_handle);
}

static void on_time(uv_timer_t *handle)
{
    struct alarm *alarm = (struct alarm *)handle;
    alarm->rang(alarm->arg);
}

struct alarm *alarm_create(void (*rang)(void *arg), void *arg)
{
    struct alarm *alarm = xcalloc(1, sizeof *alarm);
    *alarm = (struct alarm){.rang = rang, .arg = arg};
    uv_timer_init(uv_default_loop(), &alarm->handle);
    return alarm;
}

void alarm_set(struct alarm *alarm, uint64_t after_ms)
{
    uv_update_time(uv_default_loop());
    uv_timer_start(&alarm->handle, on_time, after_ms, 0);
}

void alarm_cancel(struct alarm *alarm)
{
    uv_timer_stop(&alarm->handle);
}

void alarm_destroy(struct alarm *alarm)
{
    if (alarm)
        uv_close((uv_handle_t *)&alarm->handle, free_handle);
}
