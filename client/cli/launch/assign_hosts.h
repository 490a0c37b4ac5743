/* Decides the host of each rank. Programs that name no hosts of their own share the first one's. */
#pragma once

#include "client/backend/plan.h"

/* How many ranks go to a list of hosts, and in which order. */
struct distribution {
    uint32_t size;     /* 0: one for each slot */
    uint32_t per_host; /* in place of the hosts' slots; 0 for none */
    bool cyclic;
    bool even;         /* too few ranks for the slots still use every host, as with cyclic */
    bool may_overflow; /* past the slots */
};

/* What the command line says of where one program runs. */
struct host_request {
    struct hosts hosts;               /* empty if it names none */
    struct distribution distribution; /* only `per_host` and `cyclic` come from the caller */
    bool names_placement;             /* --placement was given, so Slurm's is ignored */
};

/* Fills in the plan's size, hosts, slots and runs, and each program's size. There is one request
 * for each program, and its hosts are taken from it. Returns 0 or -1. */
int assign_hosts(struct plan *plan, struct host_request *requests, struct error *error);
/* The same for a plan with no hosts yet, if the host of each rank has been chosen. */
int assign_ranks(struct plan *plan, const char *const *host_of_rank, size_t count,
                 struct error *error);

/* Returns every host that the plan was offered, with as many slots as it has for ranks and for what
 * they spawn. The caller releases it. */
struct hosts assign_universe(const struct plan *plan);
