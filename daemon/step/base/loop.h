/* Descriptors and timers on the step's loop. libuv keeps a handle until its close callback; these
 * take care of that, so an owner may destroy one at any time, also from its own callback. */
#pragma once

#include <stdint.h>
#include <uv.h>

struct watch;
struct alarm;

/* Makes `fd` non-blocking. It stays the owner's, to close after watch_destroy. */
struct watch *watch_create(int fd, void (*ready)(void *arg, int events), void *arg);
/* UV_READABLE, UV_WRITABLE, both or 0. An error on the descriptor counts as all that were asked. */
void watch_for(struct watch *watch, int events);
void watch_destroy(struct watch *watch);

struct alarm *alarm_create(void (*rang)(void *arg), void *arg);
/* It rings once. */
void alarm_set(struct alarm *alarm, uint64_t after_ms);
void alarm_cancel(struct alarm *alarm);
void alarm_destroy(struct alarm *alarm);
