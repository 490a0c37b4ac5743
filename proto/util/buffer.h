/* A growing run of bytes, with an optional cap on its size. A zeroed buffer is empty and has no
 * cap.
 *
 * After one failure every later append fails too, so a caller may append many times and look at
 * `failed` once. A NUL always follows the bytes, so they can be used as a string. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *data; /* NULL while empty */
    size_t size;
    size_t allocated;
    size_t cap; /* 0 for none */
    bool failed;
};

/* These return 0, or -1 with errno EFBIG (the cap) or ENOMEM. */
int buffer_append(struct buffer *buffer, const void *data, size_t size);
int buffer_add_text(struct buffer *buffer, const char *text);
int buffer_add_char(struct buffer *buffer, char byte);
int buffer_format(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends `size` bytes and returns them for the caller to fill. Returns NULL on failure. */
void *buffer_extend(struct buffer *buffer, size_t size);
/* Keeps at most the first `size` bytes. */
void buffer_truncate(struct buffer *buffer, size_t size);
/* Drops the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Returns the bytes, or "" if there are none. They are valid until the buffer changes. */
const char *buffer_text(const struct buffer *buffer);
/* Hands the text to the caller to free and empties the buffer. NULL if anything failed. */
char *buffer_take(struct buffer *buffer);
/* Frees the bytes and clears `failed`. The buffer keeps its cap and can be used again. */
void buffer_release(struct buffer *buffer);
