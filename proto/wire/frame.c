/* Messages are unpacked into an arena, so nothing is freed piece by piece, and the arena's cap
 * bounds what a peer can make us allocate. */
#include "proto/wire/frame.h"

/* A few bytes on the wire can stand for a large struct, so unpacking has a budget: a base, plus a
 * multiple of the packed size up to a maximum. An arena that has a cap of its own keeps that. */
enum {
    UNPACK_BASE = 64 * 1024,
    UNPACK_FACTOR = 32,
    UNPACK_MAX = 96 * 1024 * 1024,
};

void frame_write_header(uint8_t header[FRAME_HEADER_SIZE], size_t size)
{
    header[0] = 'R';
    header[1] = 'K';
    header[2] = WIRE_VERSION >> 8;
    header[3] = WIRE_VERSION & 0xff;
    for (int i = 0; i < 4; i++)
        header[4 + i] = (uint8_t)(size >> (24 - 8 * i));
}

int frame_read_header(const uint8_t *header, size_t have, size_t max, size_t *size,
                      struct error *error)
{
    if ((have > 0 && header[0] != 'R') || (have > 1 && header[1] != 'K'))
        return error_set(error, "the bytes received are not rankenv's protocol");
    if (have < FRAME_HEADER_SIZE)
        return 0;
    int version = header[2] << 8 | header[3];
    if (version != WIRE_VERSION) {
        error_set(error, "protocol version %d met version %d", version, WIRE_VERSION);
        return error_set_hint(error, "install the same rankenv on both nodes");
    }
    *size = 0;
    for (int i = 4; i < FRAME_HEADER_SIZE; i++)
        *size = *size << 8 | header[i];
    if (*size > max)
        return error_set(error, "a message of %zu bytes is over the limit of %zu", *size, max);
    return 1;
}

int frame_pack(const ProtobufCMessage *message, struct buffer *out, struct error *error)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > FRAME_MAX_BYTES)
        return error_set(error, "a message of %zu bytes is over the limit of %d", size,
                         FRAME_MAX_BYTES);
    uint8_t *space = buffer_extend(out, FRAME_HEADER_SIZE + size);
    if (!space)
        return error_no_memory(error);
    frame_write_header(space, size);
    protobuf_c_message_pack(message, space + FRAME_HEADER_SIZE);
    return 0;
}

static void *allocate_in_arena(void *arena, size_t size)
{
    return arena_alloc(arena, size);
}

static void free_nothing(void *arena, void *piece)
{
}

void *frame_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                   struct arena *arena, struct error *error)
{
    size_t cap = arena->cap;
    size_t budget = size < UNPACK_MAX / UNPACK_FACTOR ? size * UNPACK_FACTOR : UNPACK_MAX;
    if (!cap)
        arena->cap = arena->total + UNPACK_BASE + budget;
    ProtobufCAllocator allocator = {
        .alloc = allocate_in_arena, .free = free_nothing, .allocator_data = arena};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, data);
    arena->cap = cap;
    if (!message)
        error_set(error, "a malformed message of %zu bytes", size);
    return message;
}

void *frame_read(const ProtobufCMessageDescriptor *type, const void *data, size_t have,
                 size_t *used, struct arena *arena)
{
    struct error error;
    size_t size = 0;
    if (frame_read_header(data, have, FRAME_MAX_BYTES, &size, &error) <= 0)
        return NULL;
    if (size > have - FRAME_HEADER_SIZE)
        return NULL;
    *used = FRAME_HEADER_SIZE + size;
    return frame_unpack(type, (const uint8_t *)data + FRAME_HEADER_SIZE, size, arena, &error);
}

void *frame_copy(const ProtobufCMessage *message, struct arena *arena)
{
    struct buffer packed = {0};
    struct error error;
    void *copy = NULL;
    /* The copy takes no more memory than the original, so it needs no budget. */
    size_t cap = arena->cap;
    arena->cap = cap ? cap : SIZE_MAX;
    if (frame_pack(message, &packed, &error) == 0)
        copy = frame_unpack(message->descriptor, packed.data + FRAME_HEADER_SIZE,
                            packed.size - FRAME_HEADER_SIZE, arena, &error);
    arena->cap = cap;
    buffer_release(&packed);
    return copy;
}
