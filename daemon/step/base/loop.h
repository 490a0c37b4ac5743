/* The step's event loop, which is libuv's default one: descriptors, timers, and work that another
 * thread hands over.
 *
 * libuv needs a handle's memory until its close callback has run. These wrappers take care of that,
 * so an owner may destroy a watch or a timer at any time, even from its own callback. */
#pragma once

#include <stdint.h>
#include <uv.h>

struct loop_watch;
struct loop_timer;

/* Makes `fd` non-blocking. The caller still owns it, and closes it after loop_watch_destroy. */
struct loop_watch *loop_watch_create(int fd, void (*on_ready)(void *arg, int events), void *arg);
/* `events` is UV_READABLE, UV_WRITABLE, both or 0. An error on the descriptor is reported as all
 * the events that were asked for. */
void loop_watch_set(struct loop_watch *watch, int events);
/* Accepts NULL. */
void loop_watch_destroy(struct loop_watch *watch);

struct loop_timer *loop_timer_create(void (*on_expired)(void *arg), void *arg);
/* The timer fires once. Starting it again replaces the earlier time. */
void loop_timer_start(struct loop_timer *timer, uint64_t after_ms);
void loop_timer_stop(struct loop_timer *timer);
/* Accepts NULL. */
void loop_timer_destroy(struct loop_timer *timer);

/* Call it once, on the loop's thread, before the first loop_post. */
void loop_enable_posts(void);
/* Has `work` called on the loop's thread, in the order of posting. Any thread may call it. */
void loop_post(void (*work)(void *arg), void *arg);
/* Does the posted work now, and not at the loop's next turn. */
void loop_run_posted(void);
