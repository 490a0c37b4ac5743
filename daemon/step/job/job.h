/* One launch, as one step sees it: what the CLI asked for, the ranks that run here, and how far
 * they have come. This is only the data that the modules share. driver.h makes those modules, and
 * leads the job from start to done. */
#pragma once

#include <hwloc.h>
#include <net/if.h>
#include <sys/types.h>

#include "daemon/step/overlay/overlay.h"
#include "proto/map/facts.h"
#include "proto/util/table.h"

enum {
    JOB_PMI_FD = 3 /* where a rank finds its PMI socket; it inherits no higher descriptor */
};

/* A rank of this node. */
struct rank {
    struct job *job;
    uint32_t number;
    uint32_t local; /* its index in job->ranks */
    uint32_t app;
    uint32_t cross_rank; /* its node's place among the nodes that have this local rank */
    uint32_t cross_size; /* how many those nodes are */
    hwloc_bitmap_t cpus; /* NULL if it is unbound; the job owns it */
    uint64_t gpus;       /* bit N is the Nth of the node's GPUs; 0 stands for all of them */
    struct hardware_facts hardware; /* where they were needed; the text is in the job's arena */
    pid_t pid;                      /* 0 if it never started */
    bool ended;
    bool told_to_end; /* its process group was signalled while the job was ending */
    bool initialized; /* it has connected by PMIx or PMI, as MPI_Init does */
    bool finalized;
    bool aborted;
    bool is_excused; /* it has failed, and the job keeps going without it */
};

struct job {
    struct overlay *overlay;
    struct arena arena; /* for `spec`, and whatever else lives as long as the job */
    const Step__Job *spec;
    struct layout layout;
    uint32_t node; /* layout.nodes if no rank runs here */
    const char *host;
    char interface[IF_NAMESIZE]; /* the one toward the root address, or "" */
    const char *usable_cpus;     /* as "0-3,8", once the hardware has been shared out */
    char *folder;                /* for the ranks' session files */

    struct rank *ranks; /* by rising number */
    uint32_t rank_count;
    uint32_t running;
    struct buffer claim_fds;      /* of int; see ranks/claims.h */
    struct buffer node_claim_fds; /* the same, but kept after the ranks have ended */

    struct buffer started_pids; /* as Started has them, from the children so far */
    struct buffer new_statuses; /* as Ended has them */
    struct table unserved;      /* what the user has been told of */

    bool *child_done;            /* for each child: it has sent Done, or is lost */
    uint32_t unstarted_children; /* those that have yet to send Started */
    bool is_held;                /* the ranks are not to start before the CLI's `go` */
    bool failed;                 /* something has failed in this subtree */
    bool ending;                 /* the CLI has told the ranks to end */
    bool done;                   /* Done has been sent up */
    bool spent;                  /* this step, or one below, must not serve another job */

    /* The driver's one callback. It reaps the ranks that have ended, and sends Done if nothing is
     * left to wait for. A module calls it from its own timer, which the driver doesn't see. */
    void (*advance)(struct job *job);

    /* Each module's state, which the driver creates and destroys. */
    struct first_error *first_error;
    struct output_relay *output;
    struct rank_stdio *stdio;
    struct collectives *collectives;
    struct pmi_server *pmi;
    struct rank_env *env;
    struct rank_monitor *monitor;
    struct debugger *debugger;
};

/* Checks the Job message in `arrival`, and keeps a copy of it. Returns NULL if it is invalid. The
 * modules and `advance` are left NULL. */
struct job *job_create(struct overlay *overlay, const struct channel_message *received,
                       const char *step_folder, struct error *error);
void job_destroy(struct job *job);

/* Returns NULL if that rank runs elsewhere. */
struct rank *job_find_rank(const struct job *job, uint32_t number);
const char *job_host_of_rank(const struct job *job, uint32_t number);
const Step__App *job_app_of(const struct rank *rank);

/* Tells the user, once, that a rank got an error for something that rankenv lacks. */
void job_report_unserved(struct job *job, const char *protocol, const char *what);

/* Returns the bytes as a string that lives as long as the job. */
char *job_text_of(struct job *job, ProtobufCBinaryData bytes);
/* Splits words that each end with a NUL, such as the spec's environment. The list ends with NULL,
 * points into `words`, and lives as long as the job. */
char **job_split_words(struct job *job, ProtobufCBinaryData words);
