/* AES-256-GCM for bytes that many daemons read from one place. Each sealing has a key of its own,
 * which reaches the readers over their TLS sessions. */
#pragma once

#include "daemon/net/keyfile.h"
#include "proto/util/buffer.h"

/* Makes a new key, and appends the sealed bytes. Returns -1 if the system has no random bytes. */
int seal_make(const void *plain, size_t size, struct key *key, struct buffer *sealed);
/* Appends the plain bytes. Returns -1, and appends none, unless this key sealed exactly these. */
int seal_open(const uint8_t *sealed, size_t size, const struct key *key, struct buffer *plain);
