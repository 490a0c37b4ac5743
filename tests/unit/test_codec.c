/* proto/codec against libprotobuf-c, on random messages of every type that we have. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "proto/map/map.pb-c.h"
#include "proto/step/step.pb-c.h"
#include "proto/util/buffer.h"
#include "proto/util/text.h"
#include "proto/wire/dvm_kvs.pb-c.h"
#include "proto/wire/launch.pb-c.h"
#include "proto/wire/state.pb-c.h"
#include "proto/wire/wire.pb-c.h"

/* Ours get other names, so that both can be in one program. */
static void our_free(ProtobufCMessage *message, ProtobufCAllocator *allocator);
static ProtobufCMessage *our_unpack(const ProtobufCMessageDescriptor *descriptor,
                                    ProtobufCAllocator *allocator, size_t len, const uint8_t *data);
static size_t our_pack(const ProtobufCMessage *message, uint8_t *out);
static size_t our_size(const ProtobufCMessage *message);
#define protobuf_c_empty_string our_empty_string
#define protobuf_c_message_free_unpacked our_free
#define protobuf_c_message_get_packed_size our_size
#define protobuf_c_message_pack our_pack
#define protobuf_c_message_unpack our_unpack
#include "proto/codec/pack.c"   /* NOLINT: see above */
#include "proto/codec/unpack.c" /* NOLINT: see above */
#undef protobuf_c_message_free_unpacked
#undef protobuf_c_message_get_packed_size
#undef protobuf_c_message_pack
#undef protobuf_c_message_unpack

enum {
    ROUNDS = 2000,
    MAX_NESTING = 5,
    UNKNOWN_ID = 70000,
};

/* All other types are parts of these. */
static const ProtobufCMessageDescriptor *const types[] = {
    &stored__map__descriptor,   &stored__queued__descriptor,    &wire__message__descriptor,
    &step__message__descriptor, &wire__kvs_message__descriptor, &wire__launch_control__descriptor,
    &state__map__descriptor,    &state__entry__descriptor,
};

static size_t pick(size_t choices)
{
    return (size_t)random() % choices;
}

static uint64_t random_number(void)
{
    static const uint64_t edges[] = {0, 1, 127, 128, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    return pick(2) ? edges[pick(COUNT_OF(edges))] : (uint64_t)random() << pick(34);
}

static void *random_text(void)
{
    size_t length = pick(4) ? pick(6) : pick(300);
    char *text = calloc(length + 1, 1);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(1 + pick(255));
    return text;
}

static ProtobufCMessage *random_message(const ProtobufCMessageDescriptor *type, int depth);

static void fill_value(const ProtobufCFieldDescriptor *field, void *value, int depth)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_UINT32:
        *(uint32_t *)value = (uint32_t)random_number();
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        *(uint64_t *)value = random_number();
        break;
    case PROTOBUF_C_TYPE_STRING:
        *(char **)value = random_text();
        break;
    case PROTOBUF_C_TYPE_BYTES: {
        char *text = random_text();
        *(ProtobufCBinaryData *)value = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
        text[pick(strlen(text) + 1)] = '\0';
        break;
    }
    case PROTOBUF_C_TYPE_MESSAGE:
        *(ProtobufCMessage **)value = random_message(field->descriptor, depth + 1);
        break;
    default:
        fail_msg("proto/codec doesn't know the type of the field %s", field->name);
    }
}

static void add_unknown_field(ProtobufCMessage *message)
{
    static const ProtobufCMessageUnknownField samples[] = {
        {UNKNOWN_ID, PROTOBUF_C_WIRE_TYPE_VARINT, 2, (uint8_t *)"\x81\x01"},
        {UNKNOWN_ID, PROTOBUF_C_WIRE_TYPE_32BIT, 4, (uint8_t *)"1234"},
        {UNKNOWN_ID, PROTOBUF_C_WIRE_TYPE_64BIT, 8, (uint8_t *)"12345678"},
        {UNKNOWN_ID, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 3, (uint8_t *)"\x02xy"},
    };
    ProtobufCMessageUnknownField *unknown = malloc(sizeof *unknown);
    *unknown = samples[pick(COUNT_OF(samples))];
    unknown->data = (uint8_t *)strdup((char *)unknown->data);
    message->unknown_fields = unknown;
    message->n_unknown_fields = 1;
}

static ProtobufCMessage *random_message(const ProtobufCMessageDescriptor *type, int depth)
{
    ProtobufCMessage *message = malloc(type->sizeof_message);
    protobuf_c_message_init(type, message);
    size_t first = pick(type->n_fields + 1);
    for (size_t i = 0; depth < MAX_NESTING && i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[(first + i) % type->n_fields];
        assert_int_not_equal(field->label, PROTOBUF_C_LABEL_OPTIONAL);
        if (pick(4) == 0 || (field_is_in_oneof(field) && *field_case(message, field)))
            continue;
        if (field_is_in_oneof(field))
            *field_case(message, field) = field->id;
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            fill_value(field, field_value(message, field), depth);
            continue;
        }
        size_t count = 1 + pick(3);
        *field_count(message, field) = count;
        *(void **)field_value(message, field) = calloc(count, field_size(field));
        for (size_t index = 0; index < count; index++)
            fill_value(field, field_element(message, field, index), depth);
    }
    if (pick(8) == 0)
        add_unknown_field(message);
    return message;
}

static struct buffer pack_by_library(const ProtobufCMessage *message)
{
    struct buffer bytes = {0};
    uint8_t *space = buffer_extend(&bytes, protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, space);
    return bytes;
}

static struct buffer random_bytes(const ProtobufCMessageDescriptor *type)
{
    ProtobufCMessage *message = random_message(type, 0);
    struct buffer bytes = pack_by_library(message);
    protobuf_c_message_free_unpacked(message, NULL);
    return bytes;
}

static void assert_same_message(const ProtobufCMessage *ours, const ProtobufCMessage *theirs)
{
    assert_non_null(ours);
    assert_non_null(theirs);
    struct buffer got = pack_by_library(ours);
    struct buffer expected = pack_by_library(theirs);
    assert_int_equal(got.size, expected.size);
    assert_memory_equal(got.data, expected.data, got.size);
    buffer_release(&got);
    buffer_release(&expected);
}

static void test_writes_and_reads_as_the_library_does(void **unused)
{
    for (size_t round = 0; round < ROUNDS * COUNT_OF(types); round++) {
        const ProtobufCMessageDescriptor *type = types[round % COUNT_OF(types)];
        ProtobufCMessage *message = random_message(type, 0);
        struct buffer expected = pack_by_library(message);
        assert_int_equal(our_size(message), expected.size);
        uint8_t *bytes = malloc(expected.size);
        assert_int_equal(our_pack(message, bytes), expected.size);
        assert_memory_equal(bytes, expected.data, expected.size);

        ProtobufCMessage *read = our_unpack(type, NULL, expected.size, bytes);
        assert_same_message(read, message);
        our_free(read, NULL);
        free(bytes);
        buffer_release(&expected);
        protobuf_c_message_free_unpacked(message, NULL);
    }
}

static void test_damaged_bytes_are_refused_or_read_as_the_library_does(void **unused)
{
    size_t refused = 0;
    size_t accepted = 0;
    for (size_t round = 0; round < ROUNDS * COUNT_OF(types); round++) {
        const ProtobufCMessageDescriptor *type = types[round % COUNT_OF(types)];
        struct buffer bytes = random_bytes(type);
        size_t size = pick(4) ? bytes.size : pick(bytes.size + 1);
        uint8_t *damaged = malloc(size);
        memcpy(damaged, bytes.data, size);
        for (size_t left = pick(4); size > 0 && left > 0; left--)
            damaged[pick(size)] ^= (uint8_t)(1 << pick(CHAR_BIT));

        ProtobufCMessage *ours = our_unpack(type, NULL, size, damaged);
        if (ours) {
            ProtobufCMessage *theirs = protobuf_c_message_unpack(type, NULL, size, damaged);
            assert_same_message(ours, theirs);
            protobuf_c_message_free_unpacked(theirs, NULL);
        }
        ++*(ours ? &accepted : &refused);
        our_free(ours, NULL);
        free(damaged);
        buffer_release(&bytes);
    }
    assert_true(refused > ROUNDS && accepted > ROUNDS);
}

/* cmocka fails a test that leaves a block from test_malloc behind. */
static void *allocate_counting_down(void *left, size_t size)
{
    return (*(int *)left)-- == 0 ? NULL : test_malloc(size);
}

static void free_counted(void *unused, void *memory)
{
    test_free(memory);
}

static void test_any_allocation_may_fail(void **unused)
{
    for (size_t round = 0; round < 20 * COUNT_OF(types); round++) {
        const ProtobufCMessageDescriptor *type = types[round % COUNT_OF(types)];
        struct buffer bytes = random_bytes(type);
        int left = -1;
        ProtobufCAllocator allocator = {allocate_counting_down, free_counted, &left};
        for (int failing = 0; left < 0; failing++) {
            left = failing;
            ProtobufCMessage *read = our_unpack(type, &allocator, bytes.size, (void *)bytes.data);
            assert_int_equal(read == NULL, left < 0);
            our_free(read, &allocator);
        }
        buffer_release(&bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_writes_and_reads_as_the_library_does),
        cmocka_unit_test(test_damaged_bytes_are_refused_or_read_as_the_library_does),
        cmocka_unit_test(test_any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
