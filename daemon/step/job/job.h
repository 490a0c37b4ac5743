/* One launch, as one step sees it. job.c leads it from start to done; the modules that serve it
 * share this structure. */
#pragma once

#include <hwloc.h>
#include <net/if.h>
#include <sys/types.h>

#include "daemon/step/overlay/overlay.h"
#include "proto/step/fence.h"

struct rank {
    struct job *job;
    uint32_t number;
    uint32_t local;
    uint32_t app;
    uint32_t cross_rank; /* of its node, among those that have this local rank */
    uint32_t cross_size;
    hwloc_bitmap_t cpus; /* NULL if it is unbound */
    uint64_t gpus;       /* bit N: the Nth of the node's; 0 for all of them */
    pid_t pid;           /* 0 if it never started */
    bool ended;
    bool signalled;
    bool joined; /* it spoke PMIx or PMI-1 */
    bool finalized;
    bool aborted;
};

struct job {
    struct tree *tree;
    struct arena arena;
    const Step__Job *spec;
    struct layout layout;
    uint32_t node; /* layout.nodes if no rank runs here */
    const char *host;
    char interface[IF_NAMESIZE]; /* toward the root address */
    char *folder;                /* for the ranks' session files */

    struct rank *ranks; /* rising */
    uint32_t rank_count;
    uint32_t running;
    struct buffer claims; /* of int: see claims.h */

    struct blame *blame;
    struct environment *environment;
    struct relay *relay;
    struct input *input;
    struct exchange *exchange;
    struct pmi1_server *pmi1;

    bool *child_done;
    uint32_t unstarted; /* children */
    struct alarm *killer;
    int64_t stranded_since; /* since when a rank has waited for one that will never come */
    size_t output_at_end;   /* when the last rank ended */
    bool is_held;           /* the ranks wait for the word to go */
    bool failed;
    bool ending;
    bool lingering;
    bool swept;
    bool done;
    bool spent; /* this step, or one below, must not serve another job */
};

struct job *job_create(struct tree *tree, const struct arrival *arrival, const char *step_folder,
                       struct error *error);
void job_start(struct job *job);
void job_destroy(struct job *job);

void job_receive(struct job *job, int from, const struct arrival *arrival);
void job_lose_child(struct job *job, uint32_t child);
void job_reap(struct job *job);
void job_tick(struct job *job);

/* Reports to the parent if nothing is left to wait for. */
void job_check_done(struct job *job);

/* NULL if it runs elsewhere. */
struct rank *job_find_rank(const struct job *job, uint32_t number);
const char *job_host_of(const struct job *job, uint32_t rank);
