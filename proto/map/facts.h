/* Facts: what a rank knows of itself and its launch, and the RANKENV_ variables that show them
 * to the program and to templates. A number that the launcher can't give is FACT_UNKNOWN, and
 * such a text is NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/env.h"

/* The launcher of ranks that rankenv starts itself. */
#define NATIVE_LAUNCHER "native"

enum {
    FACT_UNKNOWN = -1,
    FACTS_MAX_RANKS = 1 << 24,
};

/* An hwloc XML file, to read in place of the node. */
#define TOPOLOGY_VARIABLE "RANKENV_TOPOLOGY"
/* How the names of Slingshot's RDMA devices start. Any other is a device of the verbs library. */
#define SLINGSHOT_DEVICE_PREFIX "cxi"

/* The facts about a rank's share of its node, in the order that they have in enum fact. */
enum hardware_fact {
    HARDWARE_GPUS,
    HARDWARE_VISIBLE_GPUS,
    HARDWARE_GPU_VENDOR,
    HARDWARE_NIC,
    HARDWARE_HCA,
    HARDWARE_CPUS,
    HARDWARE_NUMA,
    HARDWARE_FACT_COUNT
};

struct hardware_facts {
    const char *values[HARDWARE_FACT_COUNT];
    /* Why a value is NULL, in words that follow "but". May be NULL too. */
    const char *reasons[HARDWARE_FACT_COUNT];
};

/* All that it points to is borrowed. Start from FACTS_NONE, since 0 is a valid number. */
struct facts {
    const char *launcher;
    const char *host;
    const char *host_names; /* what else its node is called, with spaces between; may be NULL */
    int32_t rank;
    int32_t size;
    int32_t local_rank;
    int32_t local_size;
    int32_t app;

    /* These may take a rendezvous of the ranks. Callers fill in only what map_needs asks for. */
    const char *root_host;
    const char *root_addr; /* a numeric IPv4 or IPv6 address */
    const char *interface; /* this node's, toward root_addr; may be empty */
    int32_t port;
    int32_t node_rank; /* hosts count in the order of their lowest rank */
    int32_t nodes;
    int32_t cross_rank; /* the same two, among the nodes that have this local rank */
    int32_t cross_size;
    const uint32_t *app_sizes; /* each app holds consecutive ranks */
    size_t app_count;
    struct hardware_facts hardware;
    const char *job; /* NULL to go by the rank's environment */

    /* The environment is an outer map's result for this same rank, so the facts in it aren't stale:
     * a map with no roles of its own keeps the outer map's. */
    bool follows_outer_map;
    const char *const *own_variables; /* the launcher's, which a clean keeps too; may be NULL */
};

#define FACTS_NONE                                                                                 \
    ((struct facts){.rank = FACT_UNKNOWN,                                                          \
                    .size = FACT_UNKNOWN,                                                          \
                    .local_rank = FACT_UNKNOWN,                                                    \
                    .local_size = FACT_UNKNOWN,                                                    \
                    .app = FACT_UNKNOWN,                                                           \
                    .port = FACT_UNKNOWN,                                                          \
                    .node_rank = FACT_UNKNOWN,                                                     \
                    .nodes = FACT_UNKNOWN,                                                         \
                    .cross_rank = FACT_UNKNOWN,                                                    \
                    .cross_size = FACT_UNKNOWN})

/* Every variable of ours starts with this, whether it is a fact or not. */

#define OWN_PREFIX "RANKENV_"
#define FACT_ROLE_SIZE_PREFIX "RANKENV_SIZE_"
/* No fact for users: `app_sizes`, each with a comma after it, where a map has needed them. */
#define FACTS_APP_SIZES_VARIABLE "RANKENV_APP_SIZES"
/* No variable: a fallback rule of this name has the id of the job that published the map. */
#define FACTS_PUBLISHING_JOB "RANKENV_PUBLISHING_JOB"
/* The same for Slurm's job, in a map that needs facts about hardware. */
#define FACTS_PUBLISHING_SLURM_JOB "RANKENV_PUBLISHING_SLURM_JOB"

enum fact {
    FACT_RANK,
    FACT_SIZE,
    FACT_LOCAL_RANK,
    FACT_LOCAL_SIZE,
    FACT_HOST,
    FACT_APP,
    FACT_LAUNCHER,
    FACT_ROLE,
    FACT_ROOT_HOST,
    FACT_ROOT_ADDR,
    FACT_PORT,
    FACT_ROOT_ENDPOINT,
    FACT_INTERFACE,
    FACT_NODE_RANK,
    FACT_NODES,
    FACT_CROSS_RANK,
    FACT_CROSS_SIZE,
    FACT_JOB,
    FACT_GPUS,
    FACT_FIRST_HARDWARE = FACT_GPUS,
    FACT_VISIBLE_GPUS,
    FACT_GPU_VENDOR,
    FACT_NIC,
    FACT_HCA,
    FACT_CPUS,
    FACT_NUMA,
    FACT_ROLE_RANK,
    FACT_ROLE_SIZE, /* one for each role, so it has no one name */
    FACT_NONE
};

/* The name of the fact's variable. `fact` is neither FACT_ROLE_SIZE nor FACT_NONE. */
const char *fact_name(enum fact fact);
/* The fact that a variable of this name shows, or FACT_NONE. */
enum fact fact_from_name(const char *name);
/* Whether the fact follows from a map's roles, and comes from no launcher. */
bool fact_is_of_roles(enum fact fact);
/* Whether it is one of enum hardware_fact, counted from FACT_FIRST_HARDWARE. */
bool fact_is_of_hardware(enum fact fact);
/* Whether each launch of this launcher is one command on one host, so that a job is a loop. */
bool fact_launcher_runs_one_command(const char *launcher);
/* The id of the scheduler's job that a process with this environment runs in, or NULL. */
const char *fact_job_of(const struct env *env);
