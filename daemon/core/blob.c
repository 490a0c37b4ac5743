/* The header and the bytes are one allocation. The bytes may be secret, so they are wiped. */
#include "daemon/core/blob.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/quota.h"
#include "proto/util/program.h"

struct blob *blob_create(uid_t owner, uint32_t version, const ProtobufCBinaryData *bytes)
{
    if (bytes->len == 0)
        return NULL;
    struct blob *blob = check_oom(malloc(sizeof *blob + bytes->len));
    *blob = (struct blob){.references = 1, .owner = owner, .version = version, .size = bytes->len};
    memcpy(blob->data, bytes->data, bytes->len);
    quota_charge(owner, RESOURCE_BYTES, (int64_t)blob->size);
    return blob;
}

struct blob *blob_share(struct blob *blob)
{
    if (blob)
        blob->references++;
    return blob;
}

void blob_drop(struct blob *blob)
{
    if (!blob)
        return;
    blob->references--;
    if (blob->references > 0)
        return;
    quota_charge(blob->owner, RESOURCE_BYTES, -(int64_t)blob->size);
    explicit_bzero(blob->data, blob->size);
    free(blob);
}

void blob_replace(struct blob **slot, struct blob *blob)
{
    struct blob *old = *slot;
    *slot = blob_share(blob);
    blob_drop(old);
}

ProtobufCBinaryData blob_bytes(struct blob *blob)
{
    if (!blob)
        return (ProtobufCBinaryData){0};
    return (ProtobufCBinaryData){.len = blob->size, .data = blob->data};
}
