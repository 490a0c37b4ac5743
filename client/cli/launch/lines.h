/* Puts the ranks' output together in whole lines. An unfinished line is held until its end comes:
 * in memory while there is little of that, then in a file. Without labels no byte is added, so a
 * last line that has no newline waits until all finished ones are out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LINES_MAX_LENGTH = 256 * 1024 * 1024 /* a longer line is written in pieces */
};

/* Where the ranks from `first_rank` up to the next target's write. */
struct lines_target {
    int fds[2]; /* for output and for errors */
    uint32_t first_rank;
};

struct lines_options {
    const struct lines_target *targets; /* rising, from rank 0 */
    size_t target_count;
    uint32_t ranks;
    bool label;
    bool passes_rank_0; /* its bytes are written as they come */
};

struct lines *lines_create(const struct lines_options *options);
void lines_destroy(struct lines *lines);

/* These block until all is written. They return 0, or the errno of the first write that failed. */
int lines_add(struct lines *lines, uint32_t rank, bool is_error, const char *data, size_t size);
/* Shows what looks like a prompt or a progress bar, and is held for a terminal. */
int lines_show_prompts(struct lines *lines);
int lines_finish(struct lines *lines);

bool lines_have_prompts(const struct lines *lines);
/* Before a line of our own on standard error: ends an unfinished one that stands there. */
void lines_make_way(struct lines *lines);
