/* The Await requests of one launch: ranks and daemons that wait for parts (Wire__Part) of its
 * rendezvous. Each is answered within WIRE_AWAIT_MS, with "pending" if need be, so that the asker
 * can take a longer silence for a failure. */
#pragma once

#include "daemon/core/connection.h"

enum {
    WAITERS_ALL_PARTS = 2 * WIRE__PART__ROOT_ADDR - 1
};

/* It must not move after waiters_init, and must be empty before it is freed. */
struct waiters {
    TAILQ_HEAD(, rendezvous_waiter) queue;
    uint32_t count_by_parts[WAITERS_ALL_PARTS + 1]; /* how many want exactly that set of parts */
};

void waiters_init(struct waiters *waiters);
/* Defers an Await request, and takes over the duty to answer it. */
void waiters_add(struct waiters *waiters, struct request *request);

bool waiters_are_empty(const struct waiters *waiters);
/* Whether these parts are all that some waiter wants. */
bool waiters_any_satisfied_by(const struct waiters *waiters, uint32_t parts);
/* Every part that some waiter wants. */
uint32_t waiters_wanted_parts(const struct waiters *waiters);
/* The set of parts to ask another daemon for next, or -1 if nobody waits. Later parts can depend on
 * what a rank does with earlier ones, so two waiters' sets are never asked for together. */
int waiters_next_parts(const struct waiters *waiters);

/* Answers those for whom the agreement holds enough. The others wait on. */
void waiters_answer(struct waiters *waiters, const Wire__Agreement *agreement);
/* Answers all of them with this failure. */
void waiters_fail(struct waiters *waiters, Wire__Cause cause, const struct error *error);
