/* What ranks ask of the rest of the job, by PMIx or PMI-1: fences, each other's data, and published
 * names. Every question gets exactly one answer, unless the job ends first. */
#pragma once

#include "daemon/step/job/job.h"

struct asker {
    /* May be called before the question returns. The answer lives only for the call. */
    void (*answered)(void *arg, const Step__Answer *answer);
    void *arg;
    uint32_t timeout_s; /* 0 for none */
};

struct exchange *exchange_create(struct job *job);
void exchange_destroy(struct exchange *exchange);

/* For all of this node's ranks that take part. The answer holds every node's data. */
void exchange_fence(struct exchange *exchange, const Step__Fence *part, struct asker asker);
/* Only the body of the question need be filled in. */
void exchange_ask(struct exchange *exchange, Step__Routed *question, struct asker asker);
/* The question may be freed by this, if it was asked here. */
void exchange_answer(struct exchange *exchange, uint32_t tree_node, uint32_t id,
                     Step__Answer *answer);

void exchange_take_fence(struct exchange *exchange, uint32_t child, const Step__Fence *part);
void exchange_release(struct exchange *exchange, Step__Fence *release);
void exchange_route(struct exchange *exchange, Step__Routed *routed);

/* Fails the job if a fence waits for ranks that have ended. */
void exchange_check_fences(struct exchange *exchange);
void exchange_tick(struct exchange *exchange);
