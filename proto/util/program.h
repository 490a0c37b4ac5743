/* What a program's top level may do and a library may not: print, and exit when memory runs out.
 * Nothing that librankenv or the SPANK plugin links includes this. */
#pragma once

#include <stddef.h>

#include "proto/util/buffer.h"

/* Writes "rankenv: TEXT" to stderr as one line, in one write. Returns EXIT_OWN_FAILURE. */
int log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns the pointer, or exits if it is NULL. */
void *check_oom(void *allocated) __attribute__((returns_nonnull));

/* The same for a call that fails, with -1, only when memory runs out. */
void check_oom_status(int result);
/* buffer_text, but exits if the buffer has failed. Use it only for a buffer with no cap. */
const char *xbuffer_text(const struct buffer *buffer) __attribute__((returns_nonnull));

/* These exit when memory runs out. The caller frees the result. */
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
