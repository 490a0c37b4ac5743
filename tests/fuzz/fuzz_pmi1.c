/* A PMI-1 request, a spawn and a barrier's group, and the report of a new daemon. */
#include <stdlib.h>
#include <string.h>

#include "proto/step/bootstrap_report.h"
#include "proto/step/pmi1.h"
#include "tests/fuzz/fuzz.h"

static void parse_request(char *line)
{
    size_t left = strlen(line);
    struct pmi1_request request;
    pmi1_parse(line, &request);
    for (size_t i = 0; i < request.count; i++) {
        size_t used = strlen(request.fields[i].name) + 1 + strlen(request.fields[i].value);
        if (used > left || strpbrk(request.fields[i].name, " =") ||
            pmi1_field(&request, request.fields[i].name) > request.fields[i].value)
            abort();
        left -= used;
    }
}

static void parse_group(const char *text)
{
    struct pmi1_group group = {0};
    if (pmi1_parse_group(text, 100, &group) == 0) {
        const uint32_t *ranks = (const void *)group.ranks.data;
        for (size_t i = 0; i < group.ranks.size / sizeof *ranks; i++)
            if (ranks[i] >= 100 || (i && ranks[i] < ranks[i - 1]))
                abort();
    }
    buffer_release(&group.ranks);
}

static void parse_spawn(const char *original)
{
    struct arena arena = {0};
    struct spawn_builder builder = {.arena = &arena};
    pmi1_spawn_is_whole(original);
    pmi1_parse_spawn(arena_strdup(&arena, original), &builder);
    if (!protobuf_c_message_check(&spawn_finish(&builder, 0)->base))
        abort();
    arena_release(&arena);
}

static void parse_report(char *line, const char *original)
{
    struct bootstrap_report report;
    struct buffer again = {0};
    if (!bootstrap_report_parse(line, &report))
        return;
    bootstrap_report_format(&report, &again);
    buffer_truncate(&again, again.size - 1);
    if (!strstr(original, again.data))
        abort();
    buffer_release(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *line = strndup((const char *)data, size);
    char *copy = strdup(line);
    parse_report(copy, line);
    parse_group(line);
    parse_spawn(line);
    parse_request(line);
    free(copy);
    free(line);
    return 0;
}
