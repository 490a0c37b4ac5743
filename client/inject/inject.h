/* A rank takes its map: gets it, agrees on facts with its peers, applies it, and sends a receipt.
 * Every hook goes through here. Zero a `struct injection`, set `facts` and `launch`, then call
 * these in order; the rank may start only after inject_confirm. */
#pragma once

#include "client/inject/map_stack.h"
#include "proto/map/facts.h"

/* In a rank: the id of its launch. */
#define LAUNCH_VARIABLE "RANKENV_LAUNCH"
/* From rankenv launch to its ranks' hooks: the size of each app, for a launcher that tells none. */
#define APP_SIZES_VARIABLE "SLURM_RANKENV_APP_SIZES"

struct injection {
    struct facts facts;
    char launch[WIRE_MAX_NAME_LENGTH + 1]; /* the same in all its ranks, and in no other launch */
    bool taken;                            /* the ticket's map is in the environment already */
    bool partial;           /* the launch holds only some of the ranks that `facts.size` counts */
    bool trial;             /* only to see the result, so the publisher is to await nobody */
    uint32_t host_index;    /* by which the head awaits it, where a launch has no size */
    uint32_t only_app_size; /* for `facts.app_sizes` to point to */

    char host[HOST_SIZE];
    struct map_stack stack;
    struct env *stages[MAP_STACK_MAX_MAPS + 3]; /* each borrows from the one before */
    size_t stage_count;
};

/* For a process under no launcher: rank 0 of 1, in a launch of its own. */
int inject_init_alone(struct injection *injection, struct error *error);

/* On the head, for a launch that has no size: tells the publisher that this rank, on `facts.host`,
 * is being started, so that it is missed if it never comes. */
int inject_announce(struct injection *injection, const char *ticket, const struct env *env,
                    struct error *error);

/* Returns the rank's environment, which `take` owns, or NULL. `before` must outlive `take`.
 * `ticket` or `own` may be NULL; `own` applies last, and is this process's alone. */
struct env *inject_apply(struct injection *injection, const char *ticket, const struct map *own,
                         const struct env *before, struct error *error);
/* In place of inject_apply, for one who takes the maps in `chain` along for ranks that start later.
 */
int inject_pull_only(struct injection *injection, const char *ticket, const struct env *env,
                     struct error *error);
/* After inject_apply: the environment for other `facts`. Earlier results are freed. */
struct env *inject_apply_again(struct injection *injection, const struct env *before,
                               struct error *error);
/* Returns once the publisher has the receipt, so that no launcher can end ahead of it. */
int inject_confirm(struct injection *injection, struct error *error);
/* Tells the publisher why not. Returns whether somebody there will show it to the user. */
bool inject_refuse(struct injection *injection, const struct error *reason);
void inject_release(struct injection *injection);

/* "n3, rank 17", for the start of a message. */
void inject_describe_rank(const char *host, int64_t rank, char *text, size_t size);
