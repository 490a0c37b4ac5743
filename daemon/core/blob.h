/* One version of a map's encoded rules, with a reference count.
 *
 * It is shared, never copied, by the store, the launches that are pinned to it and the replies on
 * their way out, and is charged to its owner's quota once. NULL stands for no bytes, and every
 * function here accepts it. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <sys/types.h>

struct blob {
    size_t references;
    uid_t owner;
    uint32_t version;
    size_t size;
    uint8_t data[];
};

/* Copies the bytes. Returns a reference that the caller owns, or NULL if there are none. */
struct blob *blob_create(uid_t owner, uint32_t version, const ProtobufCBinaryData *bytes);
/* Adds a reference, and returns `blob`. */
struct blob *blob_share(struct blob *blob);
/* Gives a reference up. The last one wipes and frees the blob. */
void blob_drop(struct blob *blob);
/* Puts a new reference to `blob` into *slot, and gives up the one that was there. */
void blob_replace(struct blob **slot, struct blob *blob);
/* Returns a view that is valid as long as the blob is. */
ProtobufCBinaryData blob_bytes(struct blob *blob);
