/* This only parses and formats. The server that answers the requests is in daemon/step. */
#include "proto/step/pmi1.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/facts.h"
#include "proto/util/text.h"

void pmi1_parse(char *line, struct pmi1_request *request)
{
    request->count = 0;
    while (request->count < PMI1_MAX_FIELDS) {
        line += strspn(line, " ");
        if (!*line)
            break;
        char *word = line;
        /* These two come last, and may contain spaces. */
        bool is_last = text_after(word, "value=") || text_after(word, "message=");
        line += is_last ? strlen(word) : strcspn(word, " ");
        if (*line)
            *line++ = '\0';
        char *equals = strchr(word, '=');
        if (!equals)
            continue;
        *equals = '\0';
        request->fields[request->count].name = word;
        request->fields[request->count++].value = equals + 1;
    }
}

const char *pmi1_field(const struct pmi1_request *request, const char *name)
{
    for (size_t i = 0; i < request->count; i++)
        if (strcmp(request->fields[i].name, name) == 0)
            return request->fields[i].value;
    return "";
}

/* One triple of the process mapping: `nodes` nodes from `first` on take `each` ranks in turn. */
struct mapping_block {
    uint32_t first;
    uint32_t nodes;
    uint32_t each;
};

static uint32_t run_length(const struct layout *layout, uint32_t rank)
{
    uint32_t end = rank;
    while (end < layout->size && layout->node_of[end] == layout->node_of[rank])
        end++;
    return end - rank;
}

static struct mapping_block next_block(const struct layout *layout, uint32_t *rank)
{
    struct mapping_block block = {.first = layout->node_of[*rank],
                                  .each = run_length(layout, *rank)};
    while (*rank < layout->size && layout->node_of[*rank] == block.first + block.nodes &&
           run_length(layout, *rank) == block.each) {
        block.nodes++;
        *rank += block.each;
    }
    return block;
}

/* MPICH would repeat a short list of blocks until every rank is placed, but Intel MPI does not. */
int pmi1_process_mapping(const struct layout *layout, struct buffer *out)
{
    buffer_add_text(out, "(vector");
    uint32_t rank = 0;
    while (rank < layout->size && out->size < PMI1_MAX_VALUE_LENGTH) {
        struct mapping_block block = next_block(layout, &rank);
        buffer_format(out, ",(%u,%u,%u)", block.first, block.nodes, block.each);
    }
    buffer_add_char(out, ')');
    return out->failed || out->size >= PMI1_MAX_VALUE_LENGTH ? -1 : 0;
}

int pmi1_parse_group(const char *text, uint32_t job_size, struct pmi1_group *group)
{
    const char *tag = strchr(text, ':');
    if (!tag || text_number(tag + 1, INT32_MAX) < 0)
        return -1;
    group->is_node = text_after(text, "NODE:") != NULL;
    if (group->is_node || text_after(text, "WORLD:"))
        return 0;
    for (char *end = NULL; end != tag; text = end + 1) {
        if (!strchr(TEXT_DIGITS, *text))
            return -1;
        unsigned long number = strtoul(text, &end, 10);
        uint32_t rank = (uint32_t)number;
        if (number >= job_size || (*end != ',' && end != tag) ||
            buffer_append(&group->ranks, &rank, sizeof rank) < 0)
            return -1;
    }
    qsort(group->ranks.data, group->ranks.size / sizeof(uint32_t), sizeof(uint32_t),
          rank_list_compare);
    return 0;
}

static long last_number_after(const char *text, const char *label)
{
    const char *last = NULL;
    for (const char *at = strstr(text, label); at; at = strstr(at + 1, label))
        last = at;
    return last ? strtol(last + strlen(label), NULL, 10) : 0;
}

bool pmi1_spawn_is_whole(const char *text)
{
    return last_number_after(text, "\nspawnssofar=") >= last_number_after(text, "\ntotspawns=");
}

static bool starts_spawn_field(const char *line)
{
    static const char *const names[] = {
        "mcmd",       "nprocs",      "execname",    "totspawns", "spawnssofar", "argcnt",   "arg",
        "preput_num", "preput_key_", "preput_val_", "info_num",  "info_key_",   "info_val_"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *rest = text_after(line, names[i]);
        if (rest && rest[strspn(rest, TEXT_DIGITS)] == '=')
            return true;
    }
    return !*line || text_after(line, "endcmd\n");
}

/* Clients send a newline in a value as it is, so a line that is no field belongs to the last. */
static char *cut_spawn_field(char **rest)
{
    char *field = *rest;
    char *end = strchr(field, '\n');
    while (end && !starts_spawn_field(end + 1))
        end = strchr(end + 1, '\n');
    *rest = end ? end + 1 : NULL;
    if (end)
        *end = '\0';
    return field;
}

/* Each key is followed by its value, and "nprocs" by "execname". */
const char *pmi1_parse_spawn(char *text, struct spawn_builder *builder)
{
    const char *refused = NULL;
    const char *previous = "";
    while (text) {
        char *value = cut_spawn_field(&text);
        const char *name = strsep(&value, "=");
        if (!value)
            continue;
        if (text_after(name, "preput_val_")) {
            spawn_add_preput(builder, previous, value);
        } else if (strcmp(name, "execname") == 0) {
            int64_t size = text_number(previous, FACTS_MAX_RANKS);
            spawn_begin_app(builder, value, size < 0 ? UINT32_MAX : (uint32_t)size);
        } else if (builder->app && text_after(name, "arg") && strcmp(name, "argcnt") != 0) {
            spawn_add_argument(builder, value);
        } else if (builder->app && text_after(name, "info_val_") &&
                   !spawn_set_option(builder, previous, value)) {
            refused = previous;
        }
        previous = value;
    }
    return refused;
}
