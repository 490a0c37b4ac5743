/* Turns the snapshots that nodes send into the lines of a record. It does no I/O: the caller writes
 * `out` and empties it. It exits if memory runs out. */
#pragma once

#include <sys/queue.h>

#include "proto/util/arena.h"
#include "proto/util/buffer.h"
#include "proto/util/table.h"
#include "proto/wire/message.h"

struct record_writer {
    struct buffer out; /* whole lines */

    struct known_variable **expected; /* in the order of their hashes */
    size_t expected_count;
    struct table variables; /* of struct known_variable, by hash */
    struct table sets;      /* of struct known_set, by their lists */
    struct table launches;  /* of struct known_launch, by id */
    struct table bases;     /* of struct known_base, by id */
    STAILQ_HEAD(, known_base) bases_by_age;
    size_t variable_count; /* of those that have been written */
    size_t node_count;
    struct arena arena;
};

/* Starts `out` with the first line. `head` has the variables that ranks are likely to have; it may
 * be NULL, and is not kept. Those that aren't secret go into `recording`, which then points into
 * the writer. None is written unless a rank has it. */
void record_writer_init(struct record_writer *writer, const char *key_name,
                        const Wire__Snapshot *head, Wire__Recording *recording);
/* Passes over a snapshot that is malformed or has lost its base, so that its rank is missing. */
void record_writer_add(struct record_writer *writer, const Wire__Report *report);
void record_writer_release(struct record_writer *writer);
