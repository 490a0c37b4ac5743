/* Pieces are cut from blocks that grow with the arena, so a small arena touches few pages. */
#include "proto/util/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 8,
    MIN_BLOCK_SIZE = 1024,
    MAX_BLOCK_SIZE = 64 * 1024,
};

struct arena_block {
    struct arena_block *older;
    alignas(ALIGNMENT) char data[];
};

static char *add_block(struct arena *arena, size_t size)
{
    struct arena_block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->older = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    /* No sum below can overflow after this. */
    if (size > SIZE_MAX / 4)
        return NULL;
    if (arena->cap && arena->total + size > arena->cap)
        return NULL;
    size = size ? (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    size_t block_size = MAX_BLOCK_SIZE;
    if (arena->total < MAX_BLOCK_SIZE)
        block_size = arena->total + MIN_BLOCK_SIZE;
    arena->total += size;
    if (size > arena->left) {
        /* A large piece gets a block of its own, so the rest of the current one isn't wasted. */
        if (size > block_size / 4)
            return add_block(arena, size);
        char *data = add_block(arena, block_size);
        if (!data)
            return NULL;
        arena->next = data;
        arena->left = block_size;
    }
    char *piece = arena->next;
    arena->next += size;
    arena->left -= size;
    return piece;
}

char *arena_copy(struct arena *arena, const void *data, size_t size)
{
    char *copy = arena_alloc(arena, size + 1);
    if (!copy)
        return NULL;
    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text));
}

void arena_release(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *older = arena->blocks->older;
        free(arena->blocks);
        arena->blocks = older;
    }
    *arena = (struct arena){.cap = arena->cap};
}
