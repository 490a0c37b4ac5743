/* Reads a message. A first pass counts the elements of each array, and a second fills them in.
 * Unlike libprotobuf-c, it refuses a second value for a string, message or oneof, which no writer
 * of ours sends. */
#include <stdlib.h>
#include <string.h>

#include "proto/codec/field.h"

enum {
    MAX_DEPTH = 32,
    MAX_FIELD_NUMBER = (1 << 29) - 1,
    MAX_PREFIX_BYTES = 5, /* of a tag or a length */
    MAX_NUMBER_BYTES = 10,
};

struct input {
    const uint8_t *next;
    size_t left;
};

/* One tag with its value. */
struct record {
    uint32_t id;
    ProtobufCWireType type;
    const uint8_t *after_tag;
    struct input value; /* without its length */
};

struct decoder {
    ProtobufCAllocator *allocator; /* NULL for malloc */
    int depth;
};

const char protobuf_c_empty_string[] = "";

static ProtobufCMessage *read_message(struct decoder *decoder,
                                      const ProtobufCMessageDescriptor *type, struct input in);

static void *allocate(ProtobufCAllocator *allocator, size_t size)
{
    return allocator ? allocator->alloc(allocator->allocator_data, size) : malloc(size);
}

static void release(ProtobufCAllocator *allocator, void *memory)
{
    if (!allocator)
        free(memory);
    else if (memory)
        allocator->free(allocator->allocator_data, memory);
}

/* The wire. These return false if the input is malformed. */

static bool advance(struct input *in, uint64_t size)
{
    if (size > in->left)
        return false;
    in->next += size;
    in->left -= size;
    return true;
}

static bool read_varint(struct input *in, size_t max_bytes, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < max_bytes && i < in->left; i++) {
        *number |= (uint64_t)(in->next[i] & ~VARINT_MORE) << (i * VARINT_BITS);
        if (!(in->next[i] & VARINT_MORE))
            return advance(in, i + 1);
    }
    return false;
}

static bool read_number(struct input *in, ProtobufCWireType type, uint64_t *number)
{
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        return read_varint(in, MAX_NUMBER_BYTES, number);
    if (type != PROTOBUF_C_WIRE_TYPE_64BIT && type != PROTOBUF_C_WIRE_TYPE_32BIT)
        return false;
    size_t size = type == PROTOBUF_C_WIRE_TYPE_64BIT ? sizeof(uint64_t) : sizeof(uint32_t);
    *number = 0;
    for (size_t i = 0; i < size && i < in->left; i++)
        *number |= (uint64_t)in->next[i] << (i * CHAR_BIT);
    return advance(in, size);
}

static bool read_record(struct input *in, struct record *record)
{
    uint64_t tag;
    uint64_t number;
    if (!read_varint(in, MAX_PREFIX_BYTES, &tag))
        return false;
    if (tag >> WIRE_TYPE_BITS == 0 || tag >> WIRE_TYPE_BITS > MAX_FIELD_NUMBER)
        return false;
    record->id = (uint32_t)(tag >> WIRE_TYPE_BITS);
    record->type = (ProtobufCWireType)(tag % (1 << WIRE_TYPE_BITS));
    record->after_tag = in->next;
    if (record->type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        if (!read_varint(in, MAX_PREFIX_BYTES, &number))
            return false;
        record->value = (struct input){in->next, number};
        return advance(in, number);
    }
    if (!read_number(in, record->type, &number))
        return false;
    record->value = (struct input){record->after_tag, (size_t)(in->next - record->after_tag)};
    return true;
}

static const ProtobufCFieldDescriptor *find_field(const ProtobufCMessage *message, uint32_t id)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++)
        if (message->descriptor->fields[i].id == id)
            return &message->descriptor->fields[i];
    return NULL;
}

/* The first pass */

static bool count_elements(const ProtobufCFieldDescriptor *field, struct input value, size_t *count)
{
    if (!field_is_number(field)) {
        ++*count;
        return true;
    }
    for (uint64_t number; value.left > 0; ++*count)
        if (!read_number(&value, field_wire_type(field), &number))
            return false;
    return true;
}

/* Checks each record's wire type, and leaves the length of each array in its count. */
static bool count_records(ProtobufCMessage *message, struct input in)
{
    while (in.left > 0) {
        struct record record;
        if (!read_record(&in, &record))
            return false;
        const ProtobufCFieldDescriptor *field = find_field(message, record.id);
        if (!field) {
            message->n_unknown_fields++;
            continue;
        }
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        bool packed = repeated && record.type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        if (!packed && record.type != field_wire_type(field))
            return false;
        if (repeated && !count_elements(field, record.value, field_count(message, field)))
            return false;
    }
    return true;
}

/* Sets every count back to 0, even if it fails. */
static bool allocate_arrays(ProtobufCAllocator *allocator, ProtobufCMessage *message)
{
    bool allocated = true;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->label != PROTOBUF_C_LABEL_REPEATED || *field_count(message, field) == 0)
            continue;
        void *array = allocate(allocator, *field_count(message, field) * field_size(field));
        *(void **)field_value(message, field) = array;
        *field_count(message, field) = 0;
        allocated = allocated && array;
    }
    if (message->n_unknown_fields == 0)
        return allocated;
    message->unknown_fields =
        allocate(allocator, message->n_unknown_fields * sizeof *message->unknown_fields);
    message->n_unknown_fields = 0;
    return allocated && message->unknown_fields;
}

/* The second pass */

/* The copy has a NUL after it. */
static void *copy_bytes(ProtobufCAllocator *allocator, const uint8_t *data, size_t size)
{
    uint8_t *copy = allocate(allocator, size + 1);
    if (!copy)
        return NULL;
    memcpy(copy, data, size);
    copy[size] = 0;
    return copy;
}

static bool store_number(const ProtobufCFieldDescriptor *field, struct input *in, void *value)
{
    uint64_t number;
    if (!read_number(in, field_wire_type(field), &number))
        return false;
    if (field->type == PROTOBUF_C_TYPE_BOOL)
        *(protobuf_c_boolean *)value = number != 0;
    else if (field_size(field) == sizeof number)
        *(uint64_t *)value = number;
    else
        *(uint32_t *)value = (uint32_t)number;
    return true;
}

/* If it fails, `value` holds nothing to free. */
static bool store_value(struct decoder *decoder, const ProtobufCFieldDescriptor *field,
                        struct input in, void *value)
{
    if (field_is_number(field))
        return store_number(field, &in, value);
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = value;
        bytes->len = in.left;
        bytes->data = in.left ? copy_bytes(decoder->allocator, in.next, in.left) : NULL;
        return bytes->len == 0 || bytes->data;
    }
    void **pointer = value;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        *pointer = copy_bytes(decoder->allocator, in.next, in.left);
    else
        *pointer = read_message(decoder, field->descriptor, in);
    return *pointer != NULL;
}

/* Returns what was allocated for the value, or NULL. */
static void *find_memory(const ProtobufCFieldDescriptor *field, void *value)
{
    if (field_is_number(field))
        return NULL;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return ((ProtobufCBinaryData *)value)->data;
    void *pointer = *(void **)value;
    return pointer == field->default_value ? NULL : pointer;
}

static bool store_single(struct decoder *decoder, ProtobufCMessage *message,
                         const ProtobufCFieldDescriptor *field, struct input in)
{
    void *value = field_value(message, field);
    if (field_is_in_oneof(field)) {
        if (*field_case(message, field) != 0)
            return false;
        *field_case(message, field) = field->id;
    } else if (find_memory(field, value)) {
        return false;
    }
    return store_value(decoder, field, in, value);
}

static bool store_elements(struct decoder *decoder, ProtobufCMessage *message,
                           const ProtobufCFieldDescriptor *field, struct input in)
{
    size_t *count = field_count(message, field);
    if (!field_is_number(field)) {
        if (!store_value(decoder, field, in, field_element(message, field, *count)))
            return false;
        ++*count;
        return true;
    }
    for (; in.left > 0; ++*count)
        if (!store_number(field, &in, field_element(message, field, *count)))
            return false;
    return true;
}

static bool store_unknown(ProtobufCAllocator *allocator, ProtobufCMessage *message,
                          const struct record *record)
{
    size_t size = (size_t)(record->value.next - record->after_tag) + record->value.left;
    uint8_t *data = copy_bytes(allocator, record->after_tag, size);
    message->unknown_fields[message->n_unknown_fields++] =
        (ProtobufCMessageUnknownField){record->id, record->type, size, data};
    return data != NULL;
}

static bool store_records(struct decoder *decoder, ProtobufCMessage *message, struct input in)
{
    bool stored = true;
    for (struct record record; stored && read_record(&in, &record);) {
        const ProtobufCFieldDescriptor *field = find_field(message, record.id);
        if (!field)
            stored = store_unknown(decoder->allocator, message, &record);
        else if (field->label == PROTOBUF_C_LABEL_REPEATED)
            stored = store_elements(decoder, message, field, record.value);
        else
            stored = store_single(decoder, message, field, record.value);
    }
    return stored;
}

static ProtobufCMessage *read_message(struct decoder *decoder,
                                      const ProtobufCMessageDescriptor *type, struct input in)
{
    if (decoder->depth == MAX_DEPTH)
        return NULL;
    ProtobufCMessage *message = allocate(decoder->allocator, type->sizeof_message);
    if (!message)
        return NULL;
    type->message_init(message);
    if (!count_records(message, in)) {
        release(decoder->allocator, message);
        return NULL;
    }
    decoder->depth++;
    bool stored =
        allocate_arrays(decoder->allocator, message) && store_records(decoder, message, in);
    decoder->depth--;
    if (stored)
        return message;
    protobuf_c_message_free_unpacked(message, decoder->allocator);
    return NULL;
}

ProtobufCMessage *protobuf_c_message_unpack(const ProtobufCMessageDescriptor *descriptor,
                                            ProtobufCAllocator *allocator, size_t len,
                                            const uint8_t *data)
{
    return read_message(&(struct decoder){.allocator = allocator}, descriptor,
                        (struct input){data, len});
}

/* Freeing */

static void release_value(ProtobufCAllocator *allocator, const ProtobufCFieldDescriptor *field,
                          void *value)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        protobuf_c_message_free_unpacked(find_memory(field, value), allocator);
    else
        release(allocator, find_memory(field, value));
}

void protobuf_c_message_free_unpacked(ProtobufCMessage *message, ProtobufCAllocator *allocator)
{
    if (!message)
        return;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            for (size_t index = 0; index < *field_count(message, field); index++)
                release_value(allocator, field, field_element(message, field, index));
            release(allocator, *(void **)field_value(message, field));
        } else if (!field_is_in_oneof(field) || *field_case(message, field) == field->id) {
            release_value(allocator, field, field_value(message, field));
        }
    }
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        release(allocator, message->unknown_fields[i].data);
    release(allocator, message->unknown_fields);
    release(allocator, message);
}
