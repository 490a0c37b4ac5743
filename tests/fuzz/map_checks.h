/* What must hold for any map that was accepted, however it came. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "proto/map/eval.h"
#include "proto/map/reader.h"

static inline void require(bool truth)
{
    if (!truth)
        abort();
}

static inline void require_one_line(void *unused, const char *message)
{
    require(*message && !strchr(message, '\n'));
}

static inline void check_evaluation(const struct map *map)
{
    static const uint32_t app_sizes[] = {2, 6};
    const struct facts full = {.launcher = "fuzz",
                               .host = "n02.site",
                               .rank = 3,
                               .size = 8,
                               .local_rank = 1,
                               .local_size = 2,
                               .app = 1,
                               .root_host = "n01",
                               .root_addr = "fd00::1",
                               .interface = "eth0",
                               .port = 4242,
                               .node_rank = 1,
                               .nodes = 4,
                               .cross_rank = 1,
                               .cross_size = 4,
                               .app_sizes = app_sizes,
                               .app_count = 2};
    const struct facts *const kinds[] = {&full, &FACTS_NONE, NULL};
    struct env *before = env_create((char *[]){"A=a::b", "B=", "RANKENV_ROLE=old", NULL});
    for (size_t i = 0; i < 3; i++) {
        struct error error = {.text = ""};
        struct env *after = map_eval(map, kinds[i], before, NULL, &error);
        require(after || kinds[i]); /* a preview never fails */
        if (!after)
            require_one_line(NULL, error.text);
        env_destroy(after);
    }
    env_destroy(before);
}

/* Requires that `copy` exists and is written as `text`, and destroys it. */
static inline void check_same_text(struct map *copy, const struct buffer *text)
{
    struct buffer again = {0};
    struct error error;
    require(copy && map_to_text(copy, &again, &error) == 0);
    require(strcmp(buffer_text(&again), buffer_text(text)) == 0);
    buffer_release(&again);
    map_destroy(copy);
}

static inline bool has_forward_rule(const struct map *map)
{
    for (size_t i = 0; i < map_rule_count(map); i++)
        if (map_rule_at(map, i)->kind == MAP_FORWARD)
            return true;
    return false;
}

/* Requires that the map evaluates, and survives being encoded and being written as text. */
static inline void check_map(const struct map *map)
{
    struct buffer text = {0};
    struct buffer bytes = {0};
    struct error error;
    check_evaluation(map);
    map_lint(map, 0, require_one_line, NULL);
    require(map_to_text(map, &text, &error) == 0 && map_encode(map, &bytes, &error) == 0);
    check_same_text(map_decode(bytes.data, bytes.size, &error), &text);
    /* This process's own variables, such as HOME, would add fallback rules. */
    struct env *head = env_create(NULL);
    struct map *reread = map_from_text("text", buffer_text(&text), text.size,
                                       &(struct map_reader_options){.head = head}, &error);
    env_destroy(head);
    require(reread);
    if (has_forward_rule(map)) /* which read back as plain variables, without their comment */
        map_destroy(reread);
    else
        check_same_text(reread, &text);
    buffer_release(&text);
    buffer_release(&bytes);
}

/* Uses the input as the argument of one word, between rules that give it something to act on. */
static inline void check_argument(const char *word, const char *prefix, const uint8_t *data,
                                  size_t size)
{
    struct buffer argument = {0};
    buffer_add_text(&argument, prefix);
    buffer_append(&argument, data, size);
    struct map *map = map_create();
    struct map_reader *reader = map_reader_create(map, NULL);
    struct error error;
    require(map_reader_word(reader, "role", "worker=app:1", &error) == 0);
    if (map_reader_word(reader, word, argument.data, &error) == 0) {
        require(map_reader_word(reader, "append", "A=c", &error) == 0);
        check_map(map);
    } else {
        require_one_line(NULL, error.text);
    }
    map_reader_destroy(reader);
    map_destroy(map);
    buffer_release(&argument);
}
