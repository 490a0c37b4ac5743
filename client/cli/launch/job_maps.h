/* The maps that go with the job of a native launch: those already in force, outermost first, and
 * then the launch's own. The steps get their rules in the job itself. The launch's own map is
 * published too, for the ranks of any launcher that its ranks start. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/printer.h"
#include "client/cli/record/recorder.h"
#include "client/inject/map_stack.h"
#include "client/rpc/maps.h"

struct job_maps {
    const struct plan *plan;
    char launch_name[sizeof "rankenv-@4294967295" + MAP_ID_LENGTH];
    bool is_spawned;
    bool has_started;
    bool warns_at_end;        /* of scopes that no rank is in, since a spawned one may yet be */
    struct map_handle own;    /* its ticket is empty unless we have published a map */
    const char *ticket;       /* of the innermost map */
    struct recorder recorder; /* of our own map */
    struct map_stack *stack;  /* the first job's */
    struct map_stack own_stack;
    struct env *env; /* this process's, without our hooks, since the maps travel with the job */
    Step__Map *encoded[MAP_STACK_MAX_MAPS + 1]; /* one for each map of the stack */
    unsigned needs;                             /* enum map_need, of all the maps */
    struct arena arena;
};

/* Publishes the plan's map and fetches the whole stack. The plan is borrowed. Returns 0 or -1; call
 * job_maps_release in either case. */
int job_maps_gather(struct job_maps *maps, const struct plan *plan, struct error *error);
/* Gives the spawned job with this number the maps that the launch's first job began with, whatever
 * has been updated or withdrawn since. `first` must outlive it. */
void job_maps_share(struct job_maps *maps, const struct plan *plan, const struct job_maps *first,
                    uint32_t number);
/* Withdraws the launch's map. Returns -1 if ranks of an inner launcher missed it, and else 0. */
int job_maps_withdraw(struct job_maps *maps, struct error *error);
/* Withdraws the map too, if that has not been done. */
void job_maps_release(struct job_maps *maps);

/* Sets the job's name and maps, and what the steps must know to give the ranks the shim. The job
 * then points into `maps`. */
void job_maps_describe(struct job_maps *maps, Step__Job *job);

/* Passes one node's snapshots and samples on to their map's publisher. Returns -1 if two ranks
 * differ where they must not. */
int job_maps_on_examined(struct job_maps *maps, const Step__Examined *examined,
                         struct error *error);
/* Warns of scopes that no rank is in, and sends receipts for all the maps. */
void job_maps_on_started(struct job_maps *maps, const Step__Started *started,
                         struct printer *printer);
/* Says that every rank has been given the maps. Returns 0 or -1. */
int job_maps_send_receipts(struct job_maps *maps, struct error *error);
/* Gives the warnings that `warns_at_end` has put off. */
void job_maps_on_end(const struct job_maps *maps);
