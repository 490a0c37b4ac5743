/* One version of a map's encoded rules. It is shared, never copied, by the store, the launches
 * that are pinned to it and the replies on their way out, and is charged to its owner once. */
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

/* NULL for no bytes; the other functions take NULL as that. */
struct blob *blob_create(uid_t owner, uint32_t version, const ProtobufCBinaryData *bytes);
struct blob *blob_share(struct blob *blob);
void blob_drop(struct blob *blob);
/* Makes *slot share `blob` in place of what it held. */
void blob_replace(struct blob **slot, struct blob *blob);
ProtobufCBinaryData blob_bytes(struct blob *blob);
