/* Writes a message, byte for byte as libprotobuf-c does. */
#include <string.h>

#include "proto/codec/field.h"

/* With no `data` it only counts. */
struct output {
    uint8_t *data;
    size_t size;
};

static void put_message(struct output *out, const ProtobufCMessage *message);

static void put_bytes(struct output *out, const void *data, size_t size)
{
    if (out->data && size > 0)
        memcpy(out->data + out->size, data, size);
    out->size += size;
}

static void put_byte(struct output *out, uint8_t byte)
{
    put_bytes(out, &byte, 1);
}

static void put_varint(struct output *out, uint64_t number)
{
    for (; number >= VARINT_MORE; number >>= VARINT_BITS)
        put_byte(out, (uint8_t)number | VARINT_MORE);
    put_byte(out, (uint8_t)number);
}

static void put_tag(struct output *out, uint32_t id, ProtobufCWireType type)
{
    put_varint(out, (uint64_t)id << WIRE_TYPE_BITS | type);
}

static uint64_t load_number(const ProtobufCFieldDescriptor *field, const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return *(const protobuf_c_boolean *)value != 0;
    case PROTOBUF_C_TYPE_UINT32:
        return *(const uint32_t *)value;
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_ENUM:
        return (uint64_t)(*(const int32_t *)value);
    default:
        return *(const uint64_t *)value;
    }
}

static void put_number(struct output *out, const ProtobufCFieldDescriptor *field, const void *value)
{
    uint64_t number = load_number(field, value);
    if (field_wire_type(field) == PROTOBUF_C_WIRE_TYPE_VARINT) {
        put_varint(out, number);
        return;
    }
    for (size_t i = 0; i < sizeof number; i++)
        put_byte(out, (uint8_t)(number >> (i * CHAR_BIT)));
}

/* What follows the length. A NULL string or message is written as an empty one. */
static void put_contents(struct output *out, const ProtobufCFieldDescriptor *field,
                         const void *value)
{
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData *bytes = value;
        put_bytes(out, bytes->data, bytes->len);
        return;
    }
    const void *pointer = *(void *const *)value;
    if (pointer && field->type == PROTOBUF_C_TYPE_STRING)
        put_bytes(out, pointer, strlen(pointer));
    else if (pointer)
        put_message(out, pointer);
}

static void put_value(struct output *out, const ProtobufCFieldDescriptor *field, const void *value)
{
    put_tag(out, field->id, field_wire_type(field));
    if (field_is_number(field)) {
        put_number(out, field, value);
        return;
    }
    struct output counted = {0};
    put_contents(&counted, field, value);
    put_varint(out, counted.size);
    if (out->data)
        put_contents(out, field, value);
    else
        out->size += counted.size;
}

static void put_repeated(struct output *out, const ProtobufCMessage *message,
                         const ProtobufCFieldDescriptor *field)
{
    size_t count = *field_count(message, field);
    if (count == 0 || !(field->flags & PROTOBUF_C_FIELD_FLAG_PACKED)) {
        for (size_t i = 0; i < count; i++)
            put_value(out, field, field_element(message, field, i));
        return;
    }
    struct output counted = {0};
    for (size_t i = 0; i < count; i++)
        put_number(&counted, field, field_element(message, field, i));
    put_tag(out, field->id, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(out, counted.size);
    for (size_t i = 0; i < count; i++)
        put_number(out, field, field_element(message, field, i));
}

/* proto3 leaves out what is zero or empty, except for the chosen member of a oneof. */
static bool is_written(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const void *value = field_value(message, field);
    bool in_oneof = field_is_in_oneof(field);
    if (in_oneof && *field_case(message, field) != field->id)
        return false;
    if (field_is_number(field))
        return in_oneof || load_number(field, value) != 0;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return in_oneof || ((const ProtobufCBinaryData *)value)->len > 0;
    const char *pointer = *(char *const *)value;
    if (!pointer || pointer == field->default_value)
        return false;
    return in_oneof || field->type == PROTOBUF_C_TYPE_MESSAGE || *pointer;
}

static void put_message(struct output *out, const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            put_repeated(out, message, field);
        else if (is_written(message, field))
            put_value(out, field, field_value(message, field));
    }
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *unknown = &message->unknown_fields[i];
        put_tag(out, unknown->tag, unknown->wire_type);
        put_bytes(out, unknown->data, unknown->len);
    }
}

size_t protobuf_c_message_pack(const ProtobufCMessage *message, uint8_t *out)
{
    struct output output = {0};
    output.data = out;
    put_message(&output, message);
    return output.size;
}

size_t protobuf_c_message_get_packed_size(const ProtobufCMessage *message)
{
    return protobuf_c_message_pack(message, NULL);
}
