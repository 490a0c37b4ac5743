/* The nodes that Flux has given this process: those of its job, or else those of its instance, such
 * as flux alloc and flux batch start. No variable lists them, so the flux command is asked. */
#pragma once

#include "proto/hosts/hosts.h"

/* Flux has one for each node, except in an instance that is started for tests. */
struct flux_broker {
    const char *host;
    uint32_t rank; /* as flux exec takes it: the instance's rank, or the place in the job */
    uint32_t cores;
    const char *gpus; /* as for CUDA_VISIBLE_DEVICES; empty for none */
};

struct flux_allocation {
    const char *job; /* FLUX_JOB_ID, or NULL for a whole instance */
    struct flux_broker *brokers;
    size_t count;
    bool has_gpus;
    struct arena arena;
};

/* Returns 1 and sets *allocation, or 0 outside any, or -1. Another user's instance, such as the
 * system's, is no allocation. Flux is asked once, and the answer lasts as long as the process. */
int flux_allocation_get(const struct flux_allocation **allocation, struct error *error);

/* Reads a resource set in the form of Flux's RFC 20 into a zeroed `allocation`, whose `job` may be
 * set. Returns 0 or -1. Either way the caller releases its arena. */
int flux_allocation_parse(struct flux_allocation *allocation, const char *text,
                          struct error *error);
