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

/* Where the output goes of the ranks from `first_rank` up to the next target's first. */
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

/* The targets are borrowed, and their descriptors are never closed. */
struct lines *lines_create(const struct lines_options *options);
void lines_destroy(struct lines *lines);

/* These block until all is written. They return 0, or the errno of the first write that failed. */
/* `spawn` is 0 for the first job. A spawned job's output goes to the first target, and its labels
 * are as "2.0: ". */
int lines_add(struct lines *lines, uint32_t spawn, uint32_t rank, bool is_error, const char *data,
              size_t size);
/* Shows what looks like a prompt or a progress bar, and is held for a terminal. */
int lines_show_prompts(struct lines *lines);
/* Writes every line that is still held. */
int lines_finish(struct lines *lines);

/* Whether lines_show_prompts may have something to show. */
bool lines_have_prompts(const struct lines *lines);
/* Ends a rank's unfinished line on standard error, so that a line of our own can follow. */
void lines_end_stderr_line(struct lines *lines);
