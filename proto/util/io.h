/* Blocking reads and writes that go on after a short count or a signal, and the clock that
 * deadlines use. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <unistd.h>

#include "proto/util/buffer.h"

/* These return 0, or -1 with errno set. */
int io_write_all(int fd, const void *data, size_t size);
/* Appends up to end of file. EFBIG means that the buffer's cap was reached first. */
int io_read_all(int fd, struct buffer *into);
int io_read_file(const char *path, struct buffer *into);
/* Fills `data` from the kernel's generator, which is fit for keys. */
int io_random(void *data, size_t size);

/* Makes the folders above `path`, which it changes only for the while. A failure shows when the
 * file is opened. */
void io_make_parents(char *path, mode_t mode);

/* One sendmsg on a Unix socket, with a copy of the descriptor unless that is -1. It raises no
 * SIGPIPE. Returns as sendmsg. */
ssize_t io_send_with_descriptor(int socket, const void *data, size_t size, int descriptor);
/* One recvmsg. *descriptor gets one that is close-on-exec, or -1. Returns as recvmsg. */
ssize_t io_receive_with_descriptor(int socket, void *data, size_t size, int flags, int *descriptor);

/* Milliseconds on the monotonic clock. */
int64_t io_now_ms(void);
void io_sleep_ms(int64_t duration);
/* Returns a random time between half and all of `duration`, so that processes which failed together
 * don't all retry together. */
int64_t io_jitter_ms(int64_t duration);
