/* Which failure a job is blamed on. A subtree sends up only its first, and the CLI answers it by
 * ending the job.
 *
 * An abort may be a mere effect: MPI libraries abort when a peer's socket closes, and that news
 * can outrun the peer's death. So the root keeps an abort back while it calls the roll, and a death
 * that this brings to light takes its place. Until then no rank is signalled and an aborting one
 * is not answered, so that we cause no death ourselves. */
#pragma once

#include "daemon/step/kvs/collectives.h"

struct blame *blame_create(struct job *job);
void blame_destroy(struct blame *blame);

void blame_failure(struct job *job, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* For a rank that ended as it should not have. */
void blame_death(const struct rank *rank, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* For MPI_Abort. `reason` may be empty. `asker`, if any, is answered when the job is being ended.
 */
void blame_abort(struct rank *rank, int code, const char *reason, const struct asker *asker);
void blame_answer_aborts(struct blame *blame);

/* From the tree. */
void blame_take_failure(struct blame *blame, const Step__Failure *failure);
void blame_call_roll(struct blame *blame);
/* The child has reported every death that it knows of, or is done. */
void blame_take_answer(struct blame *blame, uint32_t child);
/* No rank of the subtree is left, so there is nothing more to ask. */
void blame_close_roll(struct blame *blame);
