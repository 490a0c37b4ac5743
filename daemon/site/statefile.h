/* The bytes of the two files that the site daemon keeps for a map. Nothing here touches the disk.
 *
 * The map file is "rankenv", a format number, the SHA-256 of the rest, and a state.Map message. The
 * journal is frames of state.Entry. With it, a restart changes no launch's version and loses no
 * receipt. Every later rankenv must read what any released one wrote. */
#pragma once

#include "daemon/maps/store.h"

enum {
    STATEFILE_FORMAT = 1,
    STATEFILE_TOO_NEW = -2,
};

/* What a map file holds. */
struct stored_map {
    struct published_map *map; /* the caller's, to pass to store_add or store_discard */
    struct blob **older;       /* the versions that launches may be pinned to */
    size_t older_count;
};

/* Appends a map file, with the map's rules and those that its launches are pinned to. If
 * `new_rules` is not NULL, they become the file's current version, and the map's an older one. */
void statefile_encode_map(const struct published_map *map, struct blob *new_rules,
                          struct buffer *out);
/* Returns 0 and fills in `stored`, or -1 if the file is damaged, or STATEFILE_TOO_NEW. */
int statefile_decode_map(const void *data, size_t size, struct stored_map *stored,
                         struct error *error);
/* Drops the older versions, but not stored->map. Launches that need one have a reference to it. */
void statefile_release_map(struct stored_map *stored);

/* Appends one entry of a journal. `report` is NULL for a launch that has only begun. */
void statefile_encode_report(const struct launch *launch, const Wire__Report *report,
                             struct buffer *out);
/* Appends the shortest journal that gives this ledger. */
void statefile_encode_ledger(const struct ledger *ledger, struct buffer *out);
/* Rebuilds the ledger of stored->map. Returns how many bytes were sound, which is less than `size`
 * if a crash has torn the last entry. */
size_t statefile_replay_journal(const struct stored_map *stored, const void *data, size_t size);
