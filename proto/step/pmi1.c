/* This only parses and formats. The server that answers the requests is in daemon/step. */
#include "proto/step/pmi1.h"

#include <string.h>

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
