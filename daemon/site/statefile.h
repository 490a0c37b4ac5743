#pragma once

#include "daemon/maps/store.h"

/* A map as the bytes of its state file: "rankenv", a format number, SHA-256 of the rest, and a
 * state.Map message. */

enum {
    STATEFILE_FORMAT = 1,
    STATEFILE_TOO_NEW = -2,
};

struct stored_map {
    struct published *map; /* not yet in the store */
    struct blob **older;   /* versions that launches were pinned to */
    size_t older_count;
};

void statefile_encode_map(const struct published *map, struct buffer *out);
/* Returns 0, -1 if it is damaged, or STATEFILE_TOO_NEW. */
int statefile_decode_map(const void *data, size_t size, struct stored_map *record,
                         struct error *error);
/* Lets go of the older versions. */
void statefile_release_map(struct stored_map *record);

/* A map's launches as the bytes of its journal: frames of state.Entry. With it, a restart changes
 * no launch's version and loses no receipt. */

/* `report` is NULL for a launch that has only begun. */
void statefile_encode_report(const struct launch *launch, const Wire__Report *report,
                             struct buffer *out);
/* The shortest journal that gives this ledger. */
void statefile_encode_ledger(const struct ledger *ledger, struct buffer *out);
/* Rebuilds the ledger of record->map. Returns how many bytes were sound; a crash may have torn the
 * last entry. */
size_t statefile_replay_journal(const struct stored_map *record, const void *data, size_t size);
