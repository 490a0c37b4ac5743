/* What the tests of maps and host lists share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/map/eval.h"
#include "proto/map/reader.h"
#include "proto/util/text.h"

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("'%s' is not in '%s'", part, text);                                           \
    } while (0)

/* A pseudo-random number below `bound`. The sequence is the same with every libc. */
static inline uint32_t pick(uint64_t *seed, size_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed >> 33) % bound);
}

#define PICK(seed, array) (array)[pick(seed, COUNT_OF(array))]

/* Reads a map file, or fails the test. The caller destroys the map. */
static inline struct map *parsed(const char *text)
{
    struct error error;
    struct env *head = env_create((char *[]){"ONLY_HEAD=head", "OLD=head", "HOSTNAME=head", NULL});
    struct map *map = map_from_text("m.env", text, strlen(text),
                                    &(struct map_reader_options){.head = head}, &error);
    env_destroy(head);
    if (!map)
        fail_msg("%s\nin:\n%.2000s", error.text, text);
    return map;
}

/* Returns the map as a rank would have it, encoded and decoded. Destroys the original. */
static inline struct map *sent(struct map *map)
{
    struct error error;
    struct buffer bytes = {0};
    assert_int_equal(map_encode(map, &bytes, &error), 0);
    map_destroy(map);
    map = map_decode(bytes.data, bytes.size, &error);
    buffer_release(&bytes);
    if (!map)
        fail_msg("%s", error.text);
    return map;
}

/* The map as a file, without its heading. The caller frees it. */
static inline char *text_of(const struct map *map)
{
    struct error error;
    struct buffer text = {0};
    assert_int_equal(map_to_text(map, &text, &error), 0);
    assert_non_null(text_after(text.data, MAP_FILE_HEADING));
    buffer_consume(&text, strlen(MAP_FILE_HEADING));
    return buffer_take(&text);
}
