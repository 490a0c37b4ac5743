/* malloc for rankenv-exec under musl, whose own maps and unmaps pages for each size of block. This
 * process has one thread and execs within a millisecond, so small blocks are never used again. */
#include <errno.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CHUNK = 48 * 1024, /* what a rank usually needs in all */
    LARGE = 24 * 1024, /* from here on, a block has pages of its own */
};

struct block {
    size_t size;
    alignas(max_align_t) char data[];
};

static struct block *block_of(void *data)
{
    return (void *)((char *)data - offsetof(struct block, data));
}

static void *new_pages(size_t size, int flags)
{
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static struct block *carve(size_t size)
{
    static char *next;
    static size_t left;
    size += -size % alignof(max_align_t);
    if (size > left) {
        /* One call fills it sooner than a fault for each page would. */
        next = new_pages(CHUNK, MAP_POPULATE);
        left = next ? CHUNK : 0;
    }
    if (size > left)
        return NULL;
    next += size;
    left -= size;
    return (void *)(next - size);
}

/* Its memory is always fresh from the kernel, and so zero. */
static void *allocate(size_t size)
{
    if (size > PTRDIFF_MAX) {
        errno = ENOMEM;
        return NULL;
    }
    size_t whole = sizeof(struct block) + size;
    struct block *block = size < LARGE ? carve(whole) : new_pages(whole, 0);
    if (!block)
        return NULL;
    block->size = size;
    return block->data;
}

void *malloc(size_t size)
{
    return allocate(size);
}

void *calloc(size_t count, size_t size)
{
    size_t total;
    return allocate(__builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
}

void free(void *data)
{
    int cause = errno;
    if (data && block_of(data)->size >= LARGE)
        munmap(block_of(data), sizeof(struct block) + block_of(data)->size);
    errno = cause;
}

void *realloc(void *data, size_t size)
{
    size_t old_size = data ? block_of(data)->size : 0;
    if (data && size <= old_size)
        return data;
    void *larger = allocate(size);
    if (larger && data) {
        memcpy(larger, data, old_size);
        free(data);
    }
    return larger;
}
