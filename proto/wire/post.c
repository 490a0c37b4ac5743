#include "proto/wire/post.h"

#include "proto/wire/frame.h"

int post_pack(Wire__Post__Kind kind, const char *key, const void *value, size_t size,
              struct buffer *out)
{
    struct error error;
    Wire__Post post = WIRE__POST__INIT;
    post.kind = kind;
    post.key = (char *)key;
    post.value = (ProtobufCBinaryData){.len = size, .data = (uint8_t *)value};
    return frame_pack(&post.base, out, &error);
}
