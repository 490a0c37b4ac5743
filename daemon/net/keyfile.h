/* The key that a user's daemons share where there is no MUNGE: ~/.rankenv.key, which only its owner
 * may read. */
#pragma once

#include <stdint.h>

#include "proto/wire/ticket.h"

enum {
    KEY_SIZE = 32
};

struct key {
    uint8_t bytes[KEY_SIZE];
};

/* Returns -1 with errno ENOENT if there is no file, which NFS may say for a while of a new one. */
int keyfile_read(struct key *key, struct error *error);
/* The same, after creating the file if it is missing. Only a publishing daemon does that. */
int keyfile_ensure(struct key *key, struct error *error);
/* Reads the key, and refuses one whose fingerprint is not `expected`. */
int keyfile_read_matching(const char *expected, struct key *key, struct error *error);
void keyfile_fingerprint(const struct key *key, char text[KEY_FINGERPRINT_LENGTH + 1]);
