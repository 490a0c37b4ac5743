/* The text of PMI-1, which MPICH and Intel MPI speak on PMI_FD. A request is one line, such as
 * "cmd=put key=K value=V". */
#pragma once

#include <stddef.h>

#include "proto/step/layout.h"
#include "proto/step/spawn.h"
#include "proto/util/buffer.h"

enum {
    PMI1_MAX_NAME_LENGTH = 256,
    PMI1_MAX_KEY_LENGTH = 256,
    PMI1_MAX_VALUE_LENGTH = 1024,
    PMI1_MAX_LINE_LENGTH = 8192,
    PMI1_MAX_FIELDS = 16,
};

struct pmi1_request {
    size_t count;
    struct {
        const char *name;
        const char *value;
    } fields[PMI1_MAX_FIELDS];
};

/* Cuts up a line that has no newline. Words without "=" and fields past the limit are passed
 * over. The request points into the line. */
void pmi1_parse(char *line, struct pmi1_request *request);
/* Returns the value, or "" if there is no such field. */
const char *pmi1_field(const struct pmi1_request *request, const char *name);

/* Appends the value of PMI_process_mapping, which says which ranks share a node. Returns -1 if it
 * doesn't fit in a value; the MPI library then finds that out for itself. */
int pmi1_process_mapping(const struct layout *layout, struct buffer *out);

/* The ranks of a barrier. */
struct pmi1_group {
    struct buffer ranks; /* of uint32_t, rising; empty for all. The caller releases it. */
    bool is_node;        /* only those of the sender's node */
};

/* Reads "WORLD:TAG", "NODE:TAG" or "0,2,3:TAG" into a zeroed group. Returns 0 or -1. */
int pmi1_parse_group(const char *text, uint32_t job_size, struct pmi1_group *group);

/* A spawn has a line for each field, and for each program one block from "mcmd=spawn" to "endcmd".
 * This returns whether the text, which ends with such a block, has them all. */
bool pmi1_spawn_is_whole(const char *text);
/* Cuts up the text, and gives it to the builder. Returns NULL, or an info key whose value the
 * builder has refused. */
const char *pmi1_parse_spawn(char *text, struct spawn_builder *builder);
