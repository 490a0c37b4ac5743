/* A stream of PMI-2 requests. Each that parses must be written back as the same bytes. */
#include <stdlib.h>
#include <string.h>

#include "proto/step/pmi2.h"
#include "tests/fuzz/fuzz.h"

static void check_request(const struct pmi2_request *request, const uint8_t *original, size_t size)
{
    const struct pmi2_field *fields = (const void *)request->fields.data;
    struct buffer again = {0};
    for (size_t i = 0; i < request->fields.size / sizeof *fields; i++)
        pmi2_add_field(&again, fields[i].name, fields[i].value);
    if (again.size != size || pmi2_finish(&again) < 0 ||
        memcmp(again.data + PMI2_HEADER_SIZE, original + PMI2_HEADER_SIZE,
               size - PMI2_HEADER_SIZE) != 0)
        abort();
    buffer_release(&again);

    struct arena arena = {0};
    struct spawn_builder builder = {.arena = &arena};
    pmi2_read_spawn(request, &builder);
    if (!protobuf_c_message_check(&spawn_finish(&builder, 0)->base))
        abort();
    arena_release(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    /* No byte is spare, so that a read past the end is caught. */
    char *copy = memcpy(malloc(size), data, size);
    size_t at = 0;
    for (ssize_t used = 1; used > 0; at += (size_t)used) {
        struct pmi2_request request = {0};
        used = pmi2_parse(copy + at, size - at, &request);
        if (used > 0)
            check_request(&request, data + at, (size_t)used);
        buffer_release(&request.fields);
    }
    free(copy);
    return 0;
}
