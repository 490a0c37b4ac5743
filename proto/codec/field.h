/* This folder has the part of libprotobuf-c that our static programs call. It is linked only where
 * that library has no static archive, and no daemon uses it. It knows the types that our proto3
 * files use, and tests/unit/test_codec.c compares it with the library.
 *
 * No library can do this job in a build from conda-forge:
 * - Its protobuf-c is only a shared library, with no archive and no source to build one from.
 * - rankenv-exec can't use a shared library: it runs in images that have another libc or none,
 *   and under the LD_* variables that are meant for the user's program.
 * - It has no nanopb. Its upb has an archive, but also other generated code, and an API that
 *   differs from that of Debian's upb.
 * Delete this folder once conda-forge has libprotobuf-c.a.
 *
 * This file says how a field lies in a message's struct and on the wire. */
#pragma once

#include <limits.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

enum {
    WIRE_TYPE_BITS = 3, /* of a tag, below the field's number */
    VARINT_BITS = 7,    /* of the value, in each byte */
    VARINT_MORE = 0x80,
};

static inline ProtobufCWireType field_wire_type(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE:
        return PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    case PROTOBUF_C_TYPE_FIXED64:
        return PROTOBUF_C_WIRE_TYPE_64BIT;
    default:
        return PROTOBUF_C_WIRE_TYPE_VARINT;
    }
}

static inline bool field_is_number(const ProtobufCFieldDescriptor *field)
{
    return field_wire_type(field) != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

/* The size of one value in the struct, or in the array of a repeated field. */
static inline size_t field_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

static inline void *field_value(const ProtobufCMessage *message,
                                const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->offset;
}

/* For a repeated field. */
static inline size_t *field_count(const ProtobufCMessage *message,
                                  const ProtobufCFieldDescriptor *field)
{
    return (size_t *)((char *)message + field->quantifier_offset);
}

static inline void *field_element(const ProtobufCMessage *message,
                                  const ProtobufCFieldDescriptor *field, size_t index)
{
    return *(char **)field_value(message, field) + index * field_size(field);
}

/* For a member of a oneof: the number of the member that is set, or 0. */
static inline uint32_t *field_case(const ProtobufCMessage *message,
                                   const ProtobufCFieldDescriptor *field)
{
    return (uint32_t *)((char *)message + field->quantifier_offset);
}

static inline bool field_is_in_oneof(const ProtobufCFieldDescriptor *field)
{
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}
