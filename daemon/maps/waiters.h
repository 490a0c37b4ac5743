/* Ranks and daemons that wait for the facts which a launch must agree on. Nobody is kept longer
 * than WIRE_AWAIT_MS without a word, so silence always means trouble. */
#pragma once

#include "daemon/core/request.h"

enum {
    WAITERS_ALL_PARTS = 2 * WIRE__PART__ROOT_ADDR - 1
};

struct waiters {
    TAILQ_HEAD(, waiter) queue;
    uint32_t wanting[WAITERS_ALL_PARTS + 1]; /* how many want each set of Wire__Part */
};

void waiters_init(struct waiters *waiters);
/* Defers an Await request. */
void waiters_add(struct waiters *waiters, struct request *request);
/* Whether anyone waits who wants no more than these parts. */
bool waiters_any(const struct waiters *waiters, uint32_t parts);
/* The parts that anyone wants. */
uint32_t waiters_wanted_parts(const struct waiters *waiters);
/* The set of parts to ask another daemon for next, or -1 if nobody waits. Later parts can depend on
 * what a rank does with earlier ones, so they are never asked for together. */
int waiters_next_parts(const struct waiters *waiters);
/* Answers those for whom the agreement holds enough. */
void waiters_answer(struct waiters *waiters, const Wire__Agreement *agreement);
void waiters_fail(struct waiters *waiters, Wire__Cause cause, const char *text);
