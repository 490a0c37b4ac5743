/* What the launchers have in common: where the ranks go, where their output goes, and how a program
 * is written down. */
#pragma once

#include <limits.h>

#include "client/backend/invocation.h"
#include "client/backend/plan.h"
#include "proto/step/layout.h"

struct output_files {
    const char *output; /* patterns, or NULL */
    const char *error;
};

struct placement {
    const struct plan *plan;
    const char *launcher; /* its path; NULL in a dry run where it is missing */
    struct layout layout;
    /* The plan's hosts, and slots to spare wherever filling them in order places the ranks no
     * differently. MPI_Comm_spawn needs those. */
    struct hosts slots;
    /* Each of the plan's output files is opened in one of these three places. */
    struct output_files by_launcher;
    struct output_files on_head;
    struct output_files in_rank;
    char adapter[PATH_MAX];
};

int placement_init(struct placement *placement, const struct plan *plan, bool launcher_writes_files,
                   struct error *error);
void placement_release(struct placement *placement);

const char *placement_host_of(const struct placement *placement, uint32_t rank);
/* Whether dealing one rank to each host, round after round, gives this placement. */
bool placement_is_round_robin(const struct placement *placement);
/* Whether the hosts stand as Slurm would sort them. */
bool placement_is_sorted_for_slurm(const struct placement *placement);

/* Adds `flag` and the pattern, with the launcher's own letters for the rank and the host. */
void placement_add_pattern(struct invocation *call, const char *flag, const char *pattern,
                           char rank, char host);
/* Adds what must stand before the launcher so that the files `on_head` are written. */
void placement_add_head(const struct placement *placement, struct invocation *call);
/* Adds the app's command line. The launcher has been told of the app's folder. */
void placement_add_program(const struct placement *placement, const struct plan_app *app,
                           struct invocation *call);
/* Appends it for a file that has no quoting. The launcher has been told the first app's folder. */
int placement_write_program(const struct placement *placement, const struct plan_app *app,
                            struct buffer *line, struct error *error);
/* Refuses a path of ours that can't stand in such a file. */
int placement_check_plain(const char *path, struct error *error);
