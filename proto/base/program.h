/* What a program's top level may do and a library may not: print, and exit when memory runs out.
 * Nothing that librankenv or the SPANK plugin links includes this. */
#pragma once

#include <stddef.h>

#include "proto/base/buffer.h"

/* Writes "rankenv: TEXT" to stderr as one line, in one write. Returns EXIT_OWN_FAILURE. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns the pointer, or exits if it is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* The same for a call that fails, with -1, only when memory runs out. */
void must_succeed(int result);
/* buffer_text, for a buffer that has no cap. */
const char *must_text(const struct buffer *buffer) __attribute__((returns_nonnull));

void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
