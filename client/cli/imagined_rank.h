/* The rank that explain asks about: facts from options, and plain assumptions for the rest. */
#pragma once

#include "client/cli/options.h"
#include "proto/hosts/hosts.h"
#include "proto/map/fact_names.h"
#include "proto/map/facts.h"

enum {
    IMAGINED_RANK_OPTIONS = 16
};

/* Zeroed before use. */
struct imagined_rank {
    const char *typed[FACT_NONE]; /* each option's value, or NULL */
    const char *typed_app_sizes;

    struct facts facts;
    const char *given[FACT_NONE + 1]; /* the names of the facts that were typed; ends with NULL */
    char own_host[HOSTS_MAX_NAME_LENGTH + 1];
    struct buffer app_sizes;
};

void imagined_rank_options(struct imagined_rank *rank,
                           struct option_spec options[IMAGINED_RANK_OPTIONS]);
/* Checks what was typed, and fills in the rest. */
int imagined_rank_settle(struct imagined_rank *rank, struct error *error);
void imagined_rank_release(struct imagined_rank *rank);
