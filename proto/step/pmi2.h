/* The text of PMI-2. A message is its length, as six characters of digits and spaces, and then
 * fields such as "cmd=kvs-put;key=K;value=V;". A ";" in a value is doubled. */
#pragma once

#include <sys/types.h>

#include "proto/step/spawn.h"

enum {
    PMI2_HEADER_SIZE = 6,
    PMI2_MAX_LENGTH = 999999,
};

struct pmi2_field {
    const char *name;
    const char *value;
};

struct pmi2_request {
    struct buffer fields; /* of struct pmi2_field; the caller releases it */
};

/* Reads the message at the start of `data` into a zeroed request, which then points into the data.
 * Returns its size with the header, 0 if it isn't whole, or -1 if it is malformed. The data is
 * changed unless 0 is returned. */
ssize_t pmi2_parse(char *data, size_t size, struct pmi2_request *request);
/* Returns the first value with this name, or "". */
const char *pmi2_field(const struct pmi2_request *request, const char *name);
/* Gives the builder a spawn request. Returns NULL, or an info key whose value it has refused. */
const char *pmi2_read_spawn(const struct pmi2_request *request, struct spawn_builder *builder);

/* Appends a field to a message, which starts as an empty buffer. */
void pmi2_add_field(struct buffer *message, const char *name, const char *value);
/* Fills in the length. Returns -1 if the message is too long, or memory has run out. */
int pmi2_finish(struct buffer *message);
