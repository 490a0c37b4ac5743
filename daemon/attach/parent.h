/* The frames between this helper and the daemon that started it. */
#pragma once

#include "proto/util/arena.h"
#include "proto/wire/post.h"

/* Takes standard output away from libpmix, which prints there what its server forwards. */
void parent_open(void);
/* Waits for the next order. NULL once the daemon has closed its end. */
const Wire__Post *parent_receive(struct arena *arena);

/* These are safe on any thread. */
void parent_tell(Wire__Post__Kind kind, const char *key, const void *value, size_t size);
_Noreturn void parent_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
