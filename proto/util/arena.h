/* An arena holds many small allocations that are all freed together, by arena_release. A zeroed
 * arena is empty and has no cap. */
#pragma once

#include <stddef.h>

struct arena {
    struct arena_block *blocks;
    char *next;   /* the unused part of the current block */
    size_t left;  /* its size */
    size_t total; /* bytes handed out */
    size_t cap;   /* on total; 0 for none */
};

/* These return NULL when memory or the cap runs out. Memory is not zeroed. */
void *arena_alloc(struct arena *arena, size_t size);
/* A copy of `size` bytes with a NUL after them. */
char *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text);

/* Frees everything. The arena keeps its cap and can be used again. */
void arena_release(struct arena *arena);
