/* Gives one rank its map: pulls the map, learns the facts that the ranks share, applies the rules,
 * and sends the publisher a receipt. Every hook does this by calling inject_map.
 *
 * The caller zeroes a `struct injection`, and sets `facts`, `launch` and any flags. Functions that
 * return int return 0, or -1 with `error` set. */
#pragma once

#include <limits.h>

#include "client/inject/hardware.h"
#include "client/inject/map_stack.h"
#include "proto/map/facts.h"
#include "proto/record/capture.h"

/* In a rank: the id of its launch. */
#define LAUNCH_VARIABLE "RANKENV_LAUNCH"
/* The same id again, if that launch is `partial`. */
#define PARTIAL_LAUNCH_VARIABLE "RANKENV_PARTIAL_LAUNCH"
/* From rankenv launch to its ranks' hooks: the size of each app, for a launcher that gives none. */
#define APP_SIZES_VARIABLE "SLURM_RANKENV_APP_SIZES"

enum {
    /* The time that a launcher gets to pass a rank's message on, before its launch is ended. */
    LAUNCHER_MESSAGE_GRACE_MS = 1000,
    /* One for each map, and for the site's rules, the undoing of earlier hooks, and own rules. */
    INJECT_MAX_STAGES = MAP_STACK_MAX_MAPS + 3
};

struct injection {
    struct facts facts;
    char launch[WIRE_MAX_NAME_LENGTH + 1]; /* the same in all its ranks, and in no other launch */
    bool taken;                            /* the ticket's map is in the environment already */
    bool partial;           /* the launch holds only some of the ranks that `facts.size` counts */
    bool trial;             /* the result is only looked at, so the publisher expects no receipt */
    uint32_t host_index;    /* identifies the rank to the publisher, where a launch has no size */
    uint32_t only_app_size; /* storage for `facts.app_sizes`, where there is one app */
    struct launcher_placement placement;

    /* The functions below fill in the rest. */
    char host[HOST_SIZE];
    struct map_stack stack;
    struct env *stages[INJECT_MAX_STAGES]; /* each borrows from the one before */
    size_t stage_count;
    const struct map *own; /* of the latest inject_apply */
    /* The local rank and size that `facts.hardware` is for, if it has been learnt. */
    bool knows_hardware;
    int32_t placed_local_rank;
    int32_t placed_local_size;
    Wire__Snapshot *snapshot; /* for the maps that are recorded, or NULL */
    Wire__Snapshot *sample;   /* for the same rules, or NULL */
    bool another_differs;     /* a same rule has failed in another rank, which tells the user */
};

/* What differs between hooks. Any pointer may be NULL. */
struct inject_request {
    const char *ticket;
    struct map *own;   /* unpublished rules of this process, which apply last */
    char *const *argv; /* the rank's command, which counts towards ARG_MAX */
    bool in_process;   /* the result is not passed to an exec, so ARG_MAX is not checked */
    /* The rank starts in a process whose folder, CPUs and limits need not be this one's. */
    bool starts_elsewhere;
    const uint64_t *limits; /* each resource's soft one, if the launcher is still to set them */
    /* Finds the rank's program as exec_find does, for a record. By default it is looked for in the
     * rank's PATH, and then in the working directory. */
    int (*find_program)(const void *finder, const struct env *env, char path[PATH_MAX],
                        struct error *error);
    const void *finder;
    /* Turns the hooks on in the result, for what the rank starts. Called if there is a ticket. */
    int (*arm)(struct env *env, const char *ticket, struct error *error);
    /* Gets the finished environment. This is the last chance to fail before the receipt. If it
     * calls inject_apply_again, the result of inject_map may only be compared with NULL. */
    int (*deliver)(void *arg, struct env *env, struct error *error);
    void *arg;
};

/* Applies the maps to `before`, which must outlive the injection, and returns the rank's
 * environment, which the injection owns. It returns only once the publisher has the receipt, so no
 * launcher can end ahead of it. On NULL the rank must not start; call inject_refuse. */
struct env *inject_map(struct injection *injection, const struct inject_request *request,
                       const struct env *before, struct error *error);
/* Tells the publisher why the rank won't start. Returns whether the user is shown that there. */
bool inject_refuse(struct injection *injection, const struct error *reason);
void inject_release(struct injection *injection);

/* Sets the facts of a process under no launcher: rank 0 of 1, in a launch of its own. */
int inject_init_alone(struct injection *injection, struct error *error);

/* The first step of inject_map, for callers that only compare environments. It sends no receipt.
 * `ticket` or `own` may be NULL. Returns an environment that the injection owns, or NULL. */
struct env *inject_apply(struct injection *injection, const char *ticket, struct map *own,
                         const struct env *before, struct error *error);
/* Evaluates the same maps after the caller has changed `facts`. Earlier results are freed. */
struct env *inject_apply_again(struct injection *injection, const struct env *before,
                               struct error *error);
/* In a rank that has its map: loads that version again, for inject_apply_again, and reads the facts
 * that the ranks agreed on from `env`. The caller has set the launcher's own facts and `launch`. */
int inject_recall(struct injection *injection, const char *ticket, const struct env *env,
                  struct error *error);
/* Loads the maps into `stack` without applying them, to keep them for ranks that start later. */
int inject_pull_only(struct injection *injection, const char *ticket, const struct env *env,
                     struct error *error);
/* The second step of inject_map: checks the require rules against `env`, which is the latest
 * result, makes the folders of mkdir rules, and keeps what inject_confirm is to send of it. */
int inject_examine(struct injection *injection, const struct inject_request *request,
                   const struct env *env, struct error *error);
/* The last step of inject_map: sends the receipt, and waits until the publisher has it. */
int inject_confirm(struct injection *injection, struct error *error);

/* On the head, for a launch that has no size: tells the publisher that this rank is being started
 * on `facts.host`, so that it is reported as missing if its receipt never comes. */
int inject_announce(struct injection *injection, const char *ticket, const struct env *env,
                    struct error *error);

/* Writes "n3, rank 17", or only the host if the rank is negative, for the start of a message. */
void inject_describe_rank(const char *host, int64_t rank, char *text, size_t size);
