/* Decides which failure the user is told of. A step sends up only the first failure in its subtree,
 * and the CLI answers that by ending the job. The loss of a node is always sent up.
 *
 * An abort may be only an effect: MPI libraries abort when a peer's socket closes, and that news
 * can outrun the peer's death. So the root holds an abort back while it polls every step for the
 * status of its ranks, and a death that this brings to light is reported in its place. Until then
 * no rank is signalled and the aborting one gets no answer, so that we cause no death ourselves. */
#pragma once

#include "daemon/step/job/job.h"

struct first_error *first_error_create(struct job *job);
void first_error_destroy(struct first_error *first);

/* These three report a failure on this node, and set job->failed. `status` is for the CLI to exit
 * with. */
void first_error_report(struct job *job, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* For a rank that ended as it should not have. It is ignored if the rank had aborted. */
void first_error_report_death(const struct rank *rank, int status, const struct error *error);
/* For MPI_Abort. `reason` may be "". `acknowledge` may be NULL; otherwise it is called with `arg`
 * once the job is ending, which may be at once. */
void first_error_report_abort(struct rank *rank, int code, const char *reason,
                              void (*acknowledge)(void *arg), void *arg);
/* Call it when the CLI ends the job. */
void first_error_acknowledge_aborts(struct first_error *first);

/* Acts on a Failure from a child. */
void first_error_handle_failure(struct first_error *first, const Step__Failure *failure);
/* Starts the status poll in this subtree. There is at most one for a job. */
void first_error_start_poll(struct first_error *first);
/* The child has reported every death that it knows of, or is done. */
void first_error_handle_poll_answer(struct first_error *first, uint32_t child);
/* Ends the poll, or rules one out, because no rank of the subtree is left. */
void first_error_end_poll(struct first_error *first);
