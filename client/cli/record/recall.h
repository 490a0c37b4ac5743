/* explain --from: shows what one rank of a record had. */
#pragma once

#include "client/cli/record/reader.h"

struct recall {
    const char *path;
    const char *launch; /* as typed; NULL for the latest that has such a rank */
    int32_t rank;       /* FACT_UNKNOWN for the lowest */
    const char *host;   /* NULL for any */
    bool json;
    bool all;                 /* also list what a clean rule removed */
    struct map *reproduction; /* NULL, or an empty map that gets rules to reproduce the rank's */
};

/* Prints the rank. Returns 0 or -1. */
int recall_rank(const struct recall *recall, struct error *error);
