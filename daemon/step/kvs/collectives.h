/* Carries what ranks ask of the rest of the job, by PMIx or PMI-1.
 *
 * A fence is merged on its way up the tree, and released from the root with every node's data. Any
 * other request is a Routed message: to a rank's step for that rank's data, and else to the head.
 * A fence of several jobs goes on from the root to the head too. Every request gets exactly one
 * answer, unless the job ends first. */
#pragma once

#include "daemon/step/job/job.h"

struct collectives_callback {
    /* It may be called before the request's function returns. The answer lives only for the call.
     */
    void (*on_answer)(void *arg, const Step__Answer *answer);
    void *arg;
    uint32_t timeout_s; /* 0 for none */
};

/* `deliver` gets the Routed messages for this step that concern one of its ranks: input, a resize,
 * a request for its data, or its own wish to spawn. */
struct collectives *
collectives_create(struct job *job, void (*deliver)(struct job *job, const Step__Routed *routed));
void collectives_destroy(struct collectives *collectives);

/* Enters a fence for all of this node's ranks that take part. */
void collectives_fence(struct collectives *collectives, const Step__Fence *part,
                       struct collectives_callback callback);
/* The caller fills in the request's body, and `to_job` for another job's data. */
void collectives_request(struct collectives *collectives, Step__Routed *request,
                         struct collectives_callback callback);
/* If the request was made here, this may free it. */
void collectives_answer(struct collectives *collectives, const Step__Routed *request,
                        Step__Answer *answer);
/* Lets fences go on without a rank of this subtree that has failed. Call it once that failure has
 * been sent up, so that the parent has excused the rank by the time that a fence comes. */
void collectives_excuse(struct collectives *collectives, uint32_t rank);

/* These act on messages from other steps. */
void collectives_handle_fence(struct collectives *collectives, uint32_t child,
                              const Step__Fence *part);
void collectives_handle_release(struct collectives *collectives, Step__Fence *release);
void collectives_route(struct collectives *collectives, Step__Routed *routed);

/* Fails the job if a fence waits for ranks that have ended. */
void collectives_check_fences(struct collectives *collectives);
/* Answers TIMED_OUT to the requests whose time is up. */
void collectives_tick(struct collectives *collectives);
