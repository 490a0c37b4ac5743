/* Carries what ranks ask of the rest of the job, by PMIx or PMI-1.
 *
 * A fence is merged on its way up the tree, and released from the root with every node's data. Any
 * other request is a Routed message to one tree node: to the root for the kvs, or to a rank's step
 * for that rank's data. Every request gets exactly one answer, unless the job ends first. */
#pragma once

#include "daemon/step/job/job.h"

struct collectives_callback {
    /* It may be called before the request's function returns. The answer lives only for the call.
     */
    void (*on_answer)(void *arg, const Step__Answer *answer);
    void *arg;
    uint32_t timeout_s; /* 0 for none */
};

/* `deliver` gets the Routed messages for this step that concern one of its ranks: input, a resize
 * or a request for its data. */
struct collectives *
collectives_create(struct job *job, void (*deliver)(struct job *job, const Step__Routed *routed));
void collectives_destroy(struct collectives *collectives);

/* Enters a fence for all of this node's ranks that take part. */
void collectives_fence(struct collectives *collectives, const Step__Fence *part,
                       struct collectives_callback callback);
/* The caller fills in the request's body, and this does the rest. */
void collectives_request(struct collectives *collectives, Step__Routed *request,
                         struct collectives_callback callback);
/* Answers the request with this `from` and `id`. If it was made here, this may free it. */
void collectives_answer(struct collectives *collectives, uint32_t from, uint32_t id,
                        Step__Answer *answer);

/* These act on messages from other steps. */
void collectives_handle_fence(struct collectives *collectives, uint32_t child,
                              const Step__Fence *part);
void collectives_handle_release(struct collectives *collectives, Step__Fence *release);
void collectives_route(struct collectives *collectives, Step__Routed *routed);

/* Fails the job if a fence waits for ranks that have ended. */
void collectives_check_fences(struct collectives *collectives);
/* Answers TIMED_OUT to the requests whose time is up. */
void collectives_tick(struct collectives *collectives);
