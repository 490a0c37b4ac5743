/* What the launchers have in common: where the ranks go, where their output goes, and how a program
 * is written down. */
#pragma once

#include <limits.h>

#include "client/cli/launch/plan.h"
#include "client/cli/via/invocation.h"
#include "proto/launch/layout.h"

struct order_files {
    const char *output; /* patterns, or NULL */
    const char *error;
};

struct order {
    const struct plan *plan;
    const char *launcher; /* its path; NULL in a dry run where it is missing */
    struct layout layout;
    /* The plan's hosts, and slots to spare wherever filling them in order places the ranks no
     * differently. MPI_Comm_spawn needs those. */
    struct hosts slots;
    /* Each of the plan's output files is opened in one of these three places. */
    struct order_files by_launcher;
    struct order_files on_head;
    struct order_files in_rank;
    char adapter[PATH_MAX];
};

int order_init(struct order *order, const struct plan *plan, bool launcher_writes_files,
               struct error *error);
void order_release(struct order *order);

const char *order_host_of(const struct order *order, uint32_t rank);
/* Whether dealing one rank to each host, round after round, gives this placement. */
bool order_is_round_robin(const struct order *order);
/* Whether the hosts stand as Slurm would sort them. */
bool order_is_sorted_for_slurm(const struct order *order);

/* Adds `flag` and the pattern, with the launcher's own letters for the rank and the host. */
void order_add_pattern(struct invocation *call, const char *flag, const char *pattern, char rank,
                       char host);
/* Adds what must stand before the launcher so that the files `on_head` are written. */
void order_add_head(const struct order *order, struct invocation *call);
/* Adds the app's command line. The launcher has been told of the app's folder. */
void order_add_program(const struct order *order, const struct plan_app *app,
                       struct invocation *call);
/* Appends it for a file that has no quoting. The launcher has been told the first app's folder. */
int order_write_program(const struct order *order, const struct plan_app *app, struct buffer *line,
                        struct error *error);
/* Refuses a path of ours that can't stand in such a file. */
int order_check_plain(const char *path, struct error *error);
