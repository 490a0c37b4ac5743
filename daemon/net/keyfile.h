/* The key that daemons share where there is no MUNGE: the site's key_file, or else the user's
 * ~/.rankenv.key. Only its owner may have access to it.
 *
 * The functions that give the key return 0 or -1, and the caller wipes its copy. A missing file is
 * ERROR_NOT_YET, since NFS may hide a new one for a while. */
#pragma once

#include <stdint.h>

#include "proto/wire/ticket.h"

enum {
    KEY_SIZE = 32
};

struct key {
    uint8_t bytes[KEY_SIZE];
};

/* Has a worker read the file. If the file system is slow, this waits briefly and then gives what
 * was read last time, or ERROR_NOT_YET; see worker_query_latest. */
int keyfile_get(struct key *key, struct error *error);
/* Starts that reading, for a keyfile_get that follows in the same turn of the loop. */
void keyfile_prefetch(void);
/* As keyfile_get, but refuses a key whose fingerprint is not `expected`. */
int keyfile_get_matching(const char *expected, struct key *key, struct error *error);
/* As keyfile_get, but creates a missing file, and may wait some seconds for that. Only a publishing
 * daemon does this. */
int keyfile_ensure(struct key *key, struct error *error);

/* Reads on the calling thread, for as long as that takes, so it is for a daemon that is being
 * configured. A missing file is ERROR_NOT_YET. */
int keyfile_read(struct key *key, struct error *error);

/* Gives the start of the key's SHA-256 in hex, which is no secret. */
void keyfile_fingerprint(const struct key *key, char text[KEY_FINGERPRINT_LENGTH + 1]);
