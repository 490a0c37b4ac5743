/* Ranks and daemons that wait for the facts which a launch must agree on. Nobody is kept longer
 * than WIRE_AWAIT_MS without a word, so silence always means trouble. */
#pragma once

#include "daemon/core/request.h"

struct waiters {
    TAILQ_HEAD(, waiter) queue;
};

void waiters_init(struct waiters *waiters);
/* Defers an Await request. */
void waiters_add(struct waiters *waiters, struct request *request);
/* Whether anyone waits; *everyone says whether one of them needs the whole launch. */
bool waiters_any(const struct waiters *waiters, bool *everyone);
/* Answers those for whom the agreement holds enough. */
void waiters_answer(struct waiters *waiters, const Wire__Agreement *agreement);
void waiters_fail(struct waiters *waiters, Wire__Cause cause, const char *text);
