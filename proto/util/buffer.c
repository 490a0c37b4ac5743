/* Every append goes through buffer_extend, which alone checks the cap and allocates. */
#include "proto/util/buffer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 128
};

/* The cap of a buffer that has none. It is low enough that no sum of sizes overflows. */
#define DEFAULT_CAP (SIZE_MAX / 4)

static void *mark_failed(struct buffer *buffer, int cause)
{
    buffer->failed = true;
    errno = cause;
    return NULL;
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
    size_t cap = buffer->cap ? buffer->cap : DEFAULT_CAP;
    if (buffer->failed || size > cap - buffer->size)
        return mark_failed(buffer, EFBIG);
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->allocated) {
        size_t allocated = buffer->allocated ? buffer->allocated * 2 : FIRST_CAPACITY;
        if (allocated < needed)
            allocated = needed;
        char *data = realloc(buffer->data, allocated);
        if (!data)
            return mark_failed(buffer, ENOMEM);
        buffer->data = data;
        buffer->allocated = allocated;
    }
    char *space = buffer->data + buffer->size;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return space;
}

int buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    void *space = buffer_extend(buffer, size);
    if (!space)
        return -1;
    if (size > 0)
        memcpy(space, data, size);
    return 0;
}

int buffer_add_text(struct buffer *buffer, const char *text)
{
    return buffer_append(buffer, text, strlen(text));
}

int buffer_add_char(struct buffer *buffer, char byte)
{
    return buffer_append(buffer, &byte, 1);
}

int buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0) {
        mark_failed(buffer, EFBIG);
        return -1;
    }
    char *space = buffer_extend(buffer, (size_t)length);
    if (!space)
        return -1;
    va_start(args, format);
    vsnprintf(space, (size_t)length + 1, format, args);
    va_end(args);
    return 0;
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    if (size < buffer->size) {
        buffer->size = size;
        buffer->data[size] = '\0';
    }
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    memmove(buffer->data, buffer->data + size, buffer->size - size + 1);
    buffer->size -= size;
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

char *buffer_take(struct buffer *buffer)
{
    char *text = NULL;
    if (buffer_extend(buffer, 0)) {
        text = buffer->data;
        buffer->data = NULL;
    }
    buffer_release(buffer);
    return text;
}

void buffer_release(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){.cap = buffer->cap};
}
