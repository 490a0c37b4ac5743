/* What a rankenv launch command line asks for, checked, and with the ranks assigned to hosts.
 * Every way of launching starts from this. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/hosts/hosts.h"
#include "proto/map/map.h"
#include "proto/step/layout.h"
#include "proto/util/table.h"

enum {
    EXIT_TIME_LIMIT = 124 /* as timeout(1) has it */
};

/* In the order of Step__Binding, to which it is cast. */
enum plan_binding {
    PLAN_BIND_NONE,
    PLAN_BIND_THREAD,
    PLAN_BIND_CORE,
    PLAN_BIND_NUMA,
    PLAN_BIND_SOCKET,
    PLAN_BIND_GPU,
};

struct plan_app {
    uint32_t size;      /* its ranks follow those of the app before it */
    char **argv;        /* ends with NULL */
    const char *folder; /* absolute */
    /* These two are absolute patterns (proto/step/output_pattern.h), or NULL. If only --output was
     * given, they are equal. */
    const char *output;
    const char *error;
    enum plan_binding binding;
    uint32_t binding_width;   /* threads, cores and so on for each rank; 0 for an even share */
    enum plan_binding spread; /* NUMA or SOCKET, if ranks go to each in turn */
    uint32_t cpus_per_rank;   /* 0 if the command line doesn't say */
    bool names_binding;       /* --bind was given, if only as "none" */
};

enum plan_source {
    PLAN_THIS_MACHINE,
    PLAN_NAMED_HOSTS, /* -H or --hostfile */
    PLAN_ALLOCATION,
};

/* Which hosts were named, and how their daemons are to be started. */
struct node_options {
    struct hosts named;  /* by -H and --hostfile, in their order */
    struct hosts picked; /* by -H alone */
    struct hosts listed; /* by --hostfile alone */
    /* The ranks run inside the Slurm or Flux task that we are, with its CPUs and GPUs. */
    bool stays_in_task;
    const char *starter; /* as --start names it, or NULL to go by the job that we are in */
    const char *ssh;     /* the command to use in place of ssh, or NULL */
    uint32_t fanout;     /* 0 if none was asked for */
    uint32_t node_timeout_s;
    uint32_t linger_s;
    bool has_node_timeout;   /* the user has set it */
    struct hosts with_ports; /* those of the named hosts that have an ssh port */
    struct table ports;      /* the same, by name */
};

struct plan {
    struct plan_app *apps;
    size_t app_count;
    uint32_t size;
    /* Each host once, in the order of its lowest rank. `slots` is how many ranks it gets, never 0.
     * plan_layout says which. */
    struct hosts hosts;
    enum plan_source source;
    bool cyclic;
    /* Pairs, as layout_init takes them, where programs' own hosts make the order irregular. */
    uint32_t *runs;
    size_t run_count;
    struct hosts slots; /* every host that was offered, with its slots, used or not */
    bool may_oversubscribe;

    struct map *map;    /* every app's rules; a later app's are limited to it */
    const char *record; /* the file of --record, or NULL */

    bool label;
    bool unbuffered;
    bool pty;
    bool no_stdin;
    bool keep_going;
    bool waits_for_debugger;
    uint32_t time_limit_s; /* 0 for none */
    uint32_t grace_s;

    const char *via;      /* as typed, or from RANKENV_VIA, or "auto" */
    char **launcher_args; /* ends with NULL */
    bool dry_run;
    bool verbose;
    struct node_options node_options; /* for a native launch */

    struct arena arena;
};

/* Returns the host of each rank, in a layout with no head node. The caller releases it. */
struct layout plan_layout(const struct plan *plan);
/* Returns the first host's ranks, rising, then the second's, and so on. The caller frees them. */
uint32_t *plan_ranks_by_host(const struct plan *plan);
size_t plan_app_of_rank(const struct plan *plan, uint32_t rank);
