/* A map as the bytes of its state file: "rankenv", a format number, SHA-256 of the rest, and a
 * state.Map message. */
#pragma once

#include "daemon/maps/store.h"

enum {
    RECORD_FORMAT = 1,
    RECORD_NEWER = -2,
};

struct record {
    struct published *map; /* not yet in the store */
    struct blob **older;   /* versions that launches were pinned to */
    size_t older_count;
};

void record_write(const struct published *map, struct buffer *out);
/* Returns 0, -1 if it is damaged, or RECORD_NEWER. */
int record_read(const void *data, size_t size, struct record *record, struct error *error);
/* Lets go of the older versions. */
void record_release(struct record *record);
