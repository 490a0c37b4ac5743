/* Blocking reads and writes that finish their job, and the clock that deadlines use. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "proto/util/buffer.h"

/* These return 0, or -1 with errno set. */
int io_write_all(int fd, const void *data, size_t size);
/* Appends up to end of file. EFBIG means that the buffer's cap was reached first. */
int io_read_all(int fd, struct buffer *into);
int io_read_file(const char *path, struct buffer *into);
int io_random(void *data, size_t size);

/* Milliseconds on the monotonic clock. */
int64_t io_now_ms(void);
void io_sleep_ms(int64_t duration);
/* Between half and all of `duration`, so that many who retry together drift apart. */
int64_t io_jitter_ms(int64_t duration);
